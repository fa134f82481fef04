//! The variables that a tool which adds code can use at a point in the text.

use super::scope::{Scopes, Symbol};
use crate::{Function, Space, Statement, StatementKind, Type, Variable};

/// Tracks the declarations in scope while the caller passes it a module's statements in order.
///
/// ```
/// use lanescope_ptx::{Module, Type, Visible};
///
/// let fragment = Module::parse_fragment(".reg .f32 %f<4>;");
/// let mut visible = Visible::default();
/// fragment.statements().for_each(|statement| visible.pass(statement));
/// assert_eq!(["%f3", "%f4"].map(|name| visible.get(name).map(|it| it.ty)), [Some(Type::F32), None]);
/// ```
#[derive(Default)]
pub struct Visible<'m>(Scopes<'m>);

/// A variable, a register or a special register.
#[derive(Clone, Copy, Debug)]
pub struct Declared<'m> {
    /// [`Space::Reg`] for a special register too.
    pub space: Space,
    /// The type of its scalars.
    pub ty: Type,
    /// The `N` of `.vN`, or 1.
    pub vector_len: u32,
    /// An array's dimensions, outermost first.
    pub dimensions: &'m [u64],
}

impl<'m> Visible<'m> {
    /// Opens the scope of `function`, and declares its parameters.
    pub fn enter(&mut self, function: Function<'m>) {
        self.0.open();
        function.params().for_each(|parameter| self.declare(parameter));
    }

    /// Closes every scope of the current function.
    pub fn leave(&mut self) {
        self.0.close_to(0);
    }

    /// Applies a statement: declares its variables, or opens or closes a scope.
    pub fn pass(&mut self, statement: Statement<'m>) {
        match statement.kind() {
            StatementKind::Variables(variables) => variables.for_each(|variable| self.declare(variable)),
            StatementKind::Open => self.0.open(),
            StatementKind::Close => self.0.close_to(self.0.depth().saturating_sub(1)),
            _ => {}
        }
    }

    /// The variable or register that `name` resolves to in the current scope.
    pub fn get(&self, name: &str) -> Option<Declared<'m>> {
        let (space, ty, vector_len, dimensions) = match self.0.get(name)? {
            Symbol::Variable(variable) => {
                (variable.space(), variable.ty(), variable.vector_len(), variable.dimensions())
            }
            Symbol::Special(special) => (Space::Reg, special.ty, special.vector_len, &[][..]),
            _ => return None,
        };
        Some(Declared { space, ty, vector_len, dimensions })
    }

    fn declare(&mut self, variable: Variable<'m>) {
        self.0.declare(variable.name(), variable.span(), Symbol::Variable(variable));
    }
}
