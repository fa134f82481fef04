//! The formatter and the editor.

use lanescope_ptx::{Module, Opcode, Overlap, Type, format};

const TOUR: &str = include_str!("data/tour.ptx");

#[test]
fn the_tour_is_already_formatted() {
    assert_eq!(format(TOUR).unwrap(), TOUR);
    assert_eq!(format(&TOUR.replace('\n', "\r\n")).unwrap(), TOUR);
    assert_eq!(format(&TOUR.replace(", %", "\n\t,%").replace(" = ", "=")).unwrap(), TOUR);
}

#[test]
fn comments_inside_an_instruction_stay_where_they_are() {
    let text = "@ ! p ld /* a */ .u32 r,// b\n[q+4] ; ret .uni/* c */;\n# 5 \"f\"\n@p bra/**/L;";
    let expected = "@!p ld /* a */ .u32 r, // b\n    [q+4];\nret.uni /* c */ ;\n# 5 \"f\"\n@p bra /**/ L;\n";
    assert_eq!(format(text).unwrap(), expected);
}

#[test]
fn long_data_is_wrapped() {
    let formatted = format(&format!(".global .u8 x[] = {{{}0}};", "255,".repeat(200))).unwrap();
    assert!(formatted.lines().count() > 5 && formatted.lines().all(|line| line.len() < 120), "{formatted}");
}

#[test]
fn only_syntax_errors_stop_the_formatter() {
    assert_eq!(format("cvt.f32.s33  f,i;").unwrap(), "cvt.f32.s33 f, i;\n");
    assert_eq!(format("").unwrap(), "");
    assert_eq!(format("ret;\nadd a b;").unwrap_err()[0].line, 2);
}

#[test]
fn edits_touch_nothing_else() {
    for newline in ["\n", "\r\n"] {
        let text =
            ".entry k() {\n\t.reg .b32 %fresh_0;\n\tbrkpt; // stop\n\ttrap;\nL: exit; ret;\n\tmov.b32 %fresh_0,  1;\n}";
        let module = Module::parse_fragment(text.replace('\n', newline));
        let kernel = module.function("k").unwrap();
        let [brkpt, trap, exit, ret, mov] = kernel.instructions().collect::<Vec<_>>()[..] else { panic!() };
        let mut editor = module.edit();
        editor.insert_before(trap, "membar.gl;");
        editor.remove(trap);
        editor.insert_after(trap, exit);
        editor.insert_after(brkpt, "membar.cta;");
        editor.replace(exit, "trap; // was exit");
        editor.insert_before(ret, "brkpt;");
        let register = editor.fresh_register(kernel, Type::B32);
        editor.replace(mov.operands().span(1), register);
        editor.declare(".global .b8 g;");
        let edited = editor.finish().unwrap();
        let expected = ".global .b8 g;\n.entry k() {\n\t.reg .b32 %fresh__0;\n\t.reg .b32 %fresh_0;\n\tbrkpt; // stop\n\
            \tmembar.cta;\n\tmembar.gl;\n\texit;\nL: trap; // was exit\n \nbrkpt;\nret;\n\
            \tmov.b32 %fresh_0,  %fresh__0;\n}";
        assert_eq!(edited.text(), expected.replace('\n', newline));
        assert_eq!(edited.check(), []);
    }
}

#[test]
fn every_instruction_can_be_replaced_by_its_typed_form() {
    let module = Module::parse(TOUR);
    let mut editor = module.edit();
    module.instructions().for_each(|instruction| editor.replace(instruction, instruction));
    assert_eq!(editor.finish().unwrap().text(), TOUR);
}

#[test]
fn overlapping_edits_are_refused_and_bad_text_is_reported() {
    let module = Module::parse(TOUR);
    let ret = module.instructions().find(|instruction| instruction.opcode() == Opcode::Ret).unwrap();
    let mut editor = module.edit();
    editor.remove(module.function("scale").unwrap());
    editor.replace(ret, "exit;");
    assert_eq!(editor.finish().unwrap_err(), Overlap { line: ret.line() });

    let mut editor = module.edit();
    editor.replace(ret, "ret.s32;");
    assert_eq!(editor.finish().unwrap().errors().map(|error| error.line).collect::<Vec<_>>(), [ret.line()]);
}
