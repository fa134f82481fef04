//! The debugging information entries (DIEs) of `.debug_info` as a tree, read so that a damaged entry does not hide the
//! others.

use std::borrow::Cow;
use std::collections::HashMap;

use gimli::{AttributeValue, DebugInfoOffset, DwAt, DwTag, EndianSlice, LittleEndian, UnitHeader, constants as dw};

use super::sections::Sections;
use crate::Line;

pub type Bytes<'s> = EndianSlice<'s, LittleEndian>;

/// How many times an entry may defer to an abstract origin or a specification.
const MAX_ORIGINS: usize = 4;

struct Node<'s> {
    entry: gimli::DebuggingInformationEntry<Bytes<'s>>,
    /// The offset of the entry's compilation unit in `.debug_info`.
    unit: usize,
    parent: Option<usize>,
    children: Vec<usize>,
}

pub struct Entries<'s> {
    pub sections: &'s Sections<'s>,
    nodes: Vec<Node<'s>>,
    by_offset: HashMap<usize, usize>,
    pub is_damaged: bool,
}

#[derive(Clone, Copy)]
pub struct Entry<'s> {
    all: &'s Entries<'s>,
    pub index: usize,
}

impl<'s> Entries<'s> {
    pub fn read(sections: &'s Sections<'s>) -> Self {
        let mut this = Entries { sections, nodes: Vec::new(), by_offset: HashMap::new(), is_damaged: false };
        let mut units = gimli::DebugInfo::new(sections.get(".debug_info"), LittleEndian).units();
        while let Some(unit) = units.next().transpose() {
            this.is_damaged |= unit.and_then(|unit| this.read_unit(&unit)).is_err();
        }
        this
    }

    fn read_unit(&mut self, unit: &UnitHeader<Bytes<'s>>) -> gimli::Result<()> {
        let abbreviations = gimli::DebugAbbrev::new(self.sections.get(".debug_abbrev"), LittleEndian);
        let abbreviations = unit.abbreviations(&abbreviations)?;
        let start = unit.offset().0;
        let mut next = self.nodes.len();
        self.is_damaged |= self.read_from(unit, &abbreviations, start + unit.root_offset().0).is_none();
        // Entries have no lengths, so damage hides all that follows. Reading resumes at each function, found by a code
        // label just after a one-byte abbreviation code, and at each entry that another refers to.
        if self.is_damaged {
            let references = &self.sections.code_references;
            let inside = &references[references.partition_point(|&at| at <= start)..];
            for &at in inside.iter().take_while(|&&at| at < start + unit.length_including_self()) {
                let code = self.sections.get(".debug_info")[at - 1];
                if abbreviations.get(code.into()).is_some_and(|found| found.tag() == dw::DW_TAG_subprogram) {
                    self.read_from(unit, &abbreviations, at - 1);
                }
            }
        }
        while let Some(node) = self.nodes.get(next) {
            let targets: Vec<_> =
                node.entry.attrs.iter().filter_map(|attribute| node.target(attribute.value())).collect();
            for target in targets {
                self.read_from(unit, &abbreviations, target);
            }
            next += 1;
        }
        Ok(())
    }

    /// Reads entries from `offset` to the end of the unit, or to an entry that is already read. Returns `None` on
    /// damage.
    fn read_from(
        &mut self,
        unit: &UnitHeader<Bytes<'s>>,
        abbreviations: &gimli::Abbreviations,
        offset: usize,
    ) -> Option<()> {
        let start = unit.offset().0;
        let mut reader = unit.entries_raw(abbreviations, Some(DebugInfoOffset(offset).to_unit_offset(unit)?)).ok()?;
        let mut ancestors = Vec::<usize>::new();
        while !reader.is_empty() && !self.by_offset.contains_key(&(start + reader.next_offset().0)) {
            let mut entry = gimli::DebuggingInformationEntry::null();
            if !reader.read_entry(&mut entry).ok()? {
                ancestors.pop();
                continue;
            }
            let index = self.nodes.len();
            let parent = ancestors.last().copied();
            ancestors.extend(entry.has_children.then_some(index));
            self.by_offset.insert(start + entry.offset.0, index);
            self.nodes.push(Node { entry, unit: start, parent, children: Vec::new() });
            if let Some(parent) = parent {
                self.nodes[parent].children.push(index);
            }
        }
        Some(())
    }

    pub fn iter(&'s self) -> impl Iterator<Item = Entry<'s>> {
        (0..self.nodes.len()).map(|index| Entry { all: self, index })
    }
}

impl Node<'_> {
    /// The offset in `.debug_info` that a reference attribute points to.
    fn target(&self, value: AttributeValue<Bytes>) -> Option<usize> {
        match value {
            AttributeValue::UnitRef(offset) => self.unit.checked_add(offset.0),
            AttributeValue::DebugInfoRef(offset) => Some(offset.0),
            _ => None,
        }
    }
}

impl<'s> Entry<'s> {
    fn node(self) -> &'s Node<'s> {
        &self.all.nodes[self.index]
    }

    pub fn sections(self) -> &'s Sections<'s> {
        self.all.sections
    }

    pub fn tag(self) -> DwTag {
        self.node().entry.tag
    }

    pub fn parent(self) -> Option<Self> {
        self.node().parent.map(|index| Entry { index, ..self })
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        self.node().children.iter().map(move |&index| Entry { index, ..self })
    }

    /// An attribute of this entry itself, not of its [origins](Self::origins), in the form that it was written in.
    pub fn own(self, name: DwAt) -> Option<AttributeValue<Bytes<'s>>> {
        self.node().entry.attr_value_raw(name)
    }

    fn follow(self, name: DwAt) -> Option<Self> {
        let index = *self.all.by_offset.get(&self.node().target(self.own(name)?)?)?;
        Some(Entry { index, ..self })
    }

    /// This entry, then each abstract origin or specification that it takes missing attributes from.
    pub fn origins(self) -> impl Iterator<Item = Self> {
        let origin = |entry: &Self| entry.follow(dw::DW_AT_abstract_origin).or(entry.follow(dw::DW_AT_specification));
        std::iter::successors(Some(self), origin).take(MAX_ORIGINS)
    }

    pub fn get(self, name: DwAt) -> Option<AttributeValue<Bytes<'s>>> {
        self.origins().find_map(|entry| entry.own(name))
    }

    pub fn reference(self, name: DwAt) -> Option<Self> {
        self.origins().find_map(|entry| entry.follow(name))
    }

    /// An attribute's value as an unsigned number. A negative value wraps.
    pub fn number(self, name: DwAt) -> Option<u64> {
        match self.get(name)? {
            AttributeValue::Sdata(value) => Some(value as u64),
            AttributeValue::Addr(address) => Some(address),
            AttributeValue::Flag(flag) => Some(flag.into()),
            AttributeValue::SecOffset(offset) => Some(offset as u64),
            value => value.udata_value(),
        }
    }

    pub fn text(self, name: DwAt) -> Option<Cow<'s, str>> {
        let strings = gimli::DebugStr::new(self.sections().get(".debug_str"), LittleEndian);
        Some(self.get(name)?.string_value(&strings)?.to_string_lossy())
    }

    pub fn name(self) -> Cow<'s, str> {
        self.text(dw::DW_AT_name).unwrap_or_default()
    }

    pub fn line(self, file: DwAt, line: DwAt) -> Option<Line> {
        Some(Line { file: self.number(file)?.try_into().ok()?, number: self.number(line)?.try_into().ok()? })
    }

    pub fn declared(self) -> Option<Line> {
        self.line(dw::DW_AT_decl_file, dw::DW_AT_decl_line)
    }

    /// The entry's name, qualified by the namespaces and classes around it.
    pub fn qualified_name(self) -> String {
        const MAX_SCOPES: usize = 32;
        let declaration = self.origins().last().unwrap_or(self);
        let scopes = std::iter::successors(declaration.parent(), |entry| entry.parent()).map_while(|scope| {
            match (scope.tag(), scope.name()) {
                (dw::DW_TAG_namespace, name) if name.is_empty() => Some(crate::spelling::ANONYMOUS.into()),
                (dw::DW_TAG_namespace | dw::DW_TAG_structure_type | dw::DW_TAG_class_type, name) => Some(name),
                (dw::DW_TAG_union_type, name) => Some(name),
                _ => None,
            }
        });
        let mut path: Vec<_> = [self.name()].into_iter().chain(scopes).take(MAX_SCOPES).collect();
        path.truncate(path.iter().position(|name| name.is_empty()).unwrap_or(MAX_SCOPES));
        path.reverse();
        crate::names::without_generated_scopes(&path.join("::"))
    }
}
