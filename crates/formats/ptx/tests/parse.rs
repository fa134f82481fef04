//! What the tree holds, and what is reported, for known texts.

use lanescope_ptx::{
    Directive, Element, Linkage, MAX_NESTING, Module, Opcode, Operand, Position, Relocation, Severity, Space,
    StatementKind, Type, Variable,
};

const TOUR: &str = include_str!("data/tour.ptx");

fn variable<'m>(module: &'m Module, name: &str) -> Variable<'m> {
    module.variables().find(|variable| variable.name() == name).unwrap()
}

fn messages(module: &Module) -> Vec<String> {
    module.check().iter().map(ToString::to_string).collect()
}

#[test]
fn the_tour_is_valid_however_it_is_saved() {
    let saved =
        [TOUR.into(), TOUR.replace('\n', "\r\n"), TOUR.replace("    ", "\t"), format!("\u{feff}{}", TOUR.trim())];
    for text in saved {
        let module = Module::parse(&text);
        assert_eq!(messages(&module), [""; 0]);
        assert_eq!(module.to_string(), text);
        assert!(module.instructions().eq(Module::parse(TOUR).instructions()));
        assert_eq!(module.instructions().last().unwrap().line(), 89);
    }
}

#[test]
fn a_comment_that_carriage_returns_do_not_end_is_an_error() {
    let mixed = ".version 8.0\n.target sm_80\n// k\r.entry k() { ret; }\r\n\n\n";
    for text in [TOUR.replace('\n', "\r"), mixed.into()] {
        let found = messages(&Module::parse(text));
        assert!(matches!(&found[..], [only] if only.contains("ends in CR alone")), "{found:?}");
    }
    assert_eq!(messages(&Module::parse(".version 8.0\n.target sm_80\n// one\r// two\r\r\n/* \rthree */")), [""; 0]);
    assert_eq!(messages(&Module::parse(".version 8.0\r.target sm_80\r.entry k() { ret; } // k\r")), [""; 0]);
}

#[test]
fn rare_declarations_get_the_verdict_of_ptxas() {
    let modern = ".version 8.8 .target sm_90";
    for (header, body, complaint) in [
        (modern, ".entry k(.param .u32 n, .hidden .param .align 64 .b8 map[128]) { ret; }", None),
        (modern, ".func f(.hidden .param .u32 n) { ret; }", Some("must be a kernel's parameter")),
        (".version 8.0 .target sm_90", ".entry k(.hidden .param .u32 n) { ret; }", Some("needs PTX 8.8")),
        (modern, ".extern .func f() .extern .func g() .noreturn .global .u32 a; .extern .func h()", None),
        (modern, ".extern .func f() .noretrun", Some("expected `{` or `;`")),
        (modern, ".extern .entry k() .global .u32 a;", Some("expected `{` or `;`")),
        (modern, ".extern .global .u32 x; .visible .global .align 8 .u32 x; .extern .global .u32 x;", None),
        (modern, ".extern .global .u32 x[][2]; .weak .global .u32 x[4][2]; .extern .global .u32 x[][2];", None),
        (modern, ".global .u32 x; .extern .global .u32 x;", None),
        (modern, ".extern .global .u32 x; .entry k() { .reg .f64 x; ret; }", None),
        (modern, ".extern .global .u32 x; .extern .global .b32 x;", Some("not have the type")),
        (modern, ".visible .global .u32 x; .extern .global .u64 x;", Some("not have the type")),
        (modern, ".extern .global .u32 x[2]; .visible .global .u32 x[4];", Some("not have the type")),
        (modern, ".extern .global .u32 x[]; .visible .global .u32 x;", Some("not have the type")),
        (modern, ".extern .global .v2 .u32 x; .visible .global .u32 x;", Some("not have the type")),
        (modern, ".extern .global .u32 x; .global .u32 x;", Some("must be .visible")),
        (modern, ".visible .global .b8 x; .extern .global .b8 x; .visible .global .b8 x;", Some("defined twice")),
        (".version 1.4 .target sm_10, map_f64_to_f32", ".entry k { .reg .f64 d; add.f64 d, d, d; }", None),
        (".version 1.4 .target sm_10", ".entry k { .reg .f64 d; add.f64 d, d, d; }", Some("needs sm_13")),
        (modern, "\u{1b}[1m.global\u{1b}[0m .u32 a;", Some("colour codes")),
        (modern, ".section .debug_info { .b32 0x100000001 .b16 -32768, 65535 }", None),
        (modern, ".section .debug_info { .b16 -65535 }", Some("warning: -65535 does not fit")),
        (modern, ".section .debug_info { .b16 65536 }", Some("error: 65536 does not fit")),
    ] {
        let found = messages(&Module::parse(format!("{header}\n{body}")));
        match complaint {
            Some(complaint) => assert!(found.first().is_some_and(|it| it.contains(complaint)), "{body}: {found:?}"),
            None => assert_eq!(found, [""; 0], "{body}"),
        }
    }
    assert_eq!(Module::parse(modern).address_size(), 64);
}

#[test]
fn each_error_is_reported_on_its_line() {
    let text = include_str!("data/errors.ptx");
    let mut found = Module::parse(text).check().into_iter().peekable();
    for (number, line) in (1..).zip(text.lines()).skip(1) {
        let on_line = std::iter::from_fn(|| found.next_if(|diagnostic| diagnostic.line == number));
        let reported: Vec<_> =
            on_line.map(|found| format!("{} {}", found.message, found.help.unwrap_or_default())).collect();
        match line.split_once("//~ ") {
            Some((_, expected)) => {
                assert!(matches!(&reported[..], [only] if only.starts_with(expected)), "{line}: {reported:?}")
            }
            None => assert!(reported.is_empty(), "{line}: {reported:?}"),
        }
    }
    assert_eq!(found.next(), None);
}

#[test]
fn initialisers_become_bytes_and_relocations() {
    let module = Module::parse(TOUR);
    let counter = variable(&module, "counter");
    assert_eq!(
        (counter.is_managed(), counter.align(), counter.initializer().unwrap().bytes()),
        (true, 8, &[7, 0, 0, 0][..])
    );

    let weights = variable(&module, "weights");
    assert_eq!((weights.space(), weights.dimensions(), weights.size()), (Space::Const, &[2, 2][..], 16));
    assert_eq!(weights.initializer().unwrap().bytes(), [0.5, -1e-3, 1.0].map(f32::to_le_bytes).concat());

    let relocations = |name| variable(&module, name).initializer().unwrap().relocations().collect::<Vec<_>>();
    let plain =
        Relocation { offset: 8, size: 8, symbol: "weights", addend: 0, generic: false, byte: None, minus: None };
    let generic = Relocation { offset: 0, symbol: "counter", addend: 4, generic: true, ..plain };
    assert_eq!(relocations("where"), [generic, plain]);
    assert_eq!(relocations("low_bytes")[1], Relocation { offset: 1, size: 1, byte: Some(1), ..generic });

    let dynamic = variable(&module, "dynamic");
    assert_eq!((dynamic.linkage(), dynamic.size()), (Linkage::Extern, 0));
}

#[test]
fn sections_keep_labels_and_differences() {
    let module = Module::parse(TOUR);
    let info = module.sections().find(|section| section.name == ".debug_info").unwrap().data;
    assert_eq!(info.bytes(), [&[0; 4][..], &[0xfe, 0xff], &[0; 12]].concat());
    assert_eq!(info.labels().collect::<Vec<_>>(), [("$start", 4), ("$end", 18)]);
    let relocations: Vec<_> = info.relocations().map(|it| (it.offset, it.symbol, it.minus, it.addend)).collect();
    assert_eq!(relocations, [(0, "$end", Some("$start"), 0), (6, ".debug_str", None, 1), (10, "$done", None, 0)]);
}

#[test]
fn a_kernel_has_parameters_directives_and_a_flat_body() {
    let module = Module::parse(TOUR);
    let (kernel, usage) = module.kernels().next().unwrap();
    let params: Vec<_> = kernel.params().map(|param| (param.name(), param.ty(), param.align())).collect();
    assert_eq!(params, [("data", Type::U64, 8), ("count", Type::U32, 4)]);
    assert_eq!(kernel.directive(Directive::Maxntid), Some(&[256, 1, 1][..]));
    assert_eq!(kernel.directive(Directive::Language), Some(&[5, 3][..]));
    assert_eq!((usage.registers[&Type::B32], usage.shared_bytes, usage.dynamic_shared), (10, 1024 + 8, true));

    let inlined = kernel.body().find_map(|statement| match statement.kind() {
        StatementKind::Loc(loc) => loc.function_name.zip(loc.inlined_at),
        _ => None,
    });
    assert_eq!(inlined, Some((("$name", 1), Position { file: 1, line: 10, column: 3 })));
    let element = Operand::Element(Element { array: "where", index: None, offset: 1 });
    assert!(kernel.instructions().any(|instruction| instruction.operands().get(1) == Some(element)));
    assert_eq!(module.aliases().collect::<Vec<_>>(), [("rescale", "scale")]);
    assert_eq!(module.files().next().unwrap().name, "résumé/tour.cu");
}

#[test]
fn constant_expressions_follow_the_manual() {
    let float = |value: f64| Operand::F64(value.to_bits());
    for (expression, value) in [
        ("(1<<4)+3*2", Operand::Int(22)),
        ("017 + 0b101U + 0x1e+2", Operand::Int(52)),
        ("10-3-2", Operand::Int(5)),
        ("0 ? 1 : 0 ? 2 : 3", Operand::Int(3)),
        ("1 ? 0 ? 4 : 5 : 6", Operand::Int(5)),
        ("-1 < 0", Operand::Int(1)),
        ("-1 < 0U", Operand::Int(0)),
        ("-8 >> 1", Operand::Int(-4)),
        ("(.u64)-8 >> 60", Operand::Int(15)),
        ("-7 / 2", Operand::Int(-3)),
        ("1 | 2 ^ 3 & 6 == 6", Operand::Int(3)),
        ("!0 + ~0 + WARP_SZ", Operand::Int(32)),
        ("-9223372036854775808 / -1", Operand::Int(0)),
        ("18446744073709551615", Operand::Int(-1)),
        (".5 + 1e-1*2.", float(0.7)),
        ("-0d3FF0000000000000", float(-1.0)),
        ("0f7FC00001", Operand::F32(0x7fc0_0001)),
    ] {
        let module = Module::parse_fragment(format!("mov.b64 d, {expression};"));
        assert_eq!(module.instructions().next().map(|mov| mov.operands().at(1)), Some(value), "{expression}");
    }
    for expression in ["-0f3F800000", "1 + 2.0", "1 ? 2", "(1", "0x", "1 % 0", "18446744073709551616"] {
        assert!(Module::parse_fragment(format!("mov.b64 d, {expression};")).has_errors(), "{expression}");
    }
}

#[test]
fn a_newer_version_may_have_new_opcodes_but_not_new_qualifiers() {
    let severities = |version: &str, body: &str| {
        let module = Module::parse(format!(".version {version}\n.target sm_90\n.entry k() {{\n{body}\nret; }}"));
        assert_eq!(module.instructions().last().unwrap().opcode(), Opcode::Ret, "{body}");
        module.check().iter().map(|diagnostic| diagnostic.severity).collect::<Vec<_>>()
    };
    for body in ["teleport.far::away.b32 a, [b];", "teleport <a, {b}>;", ".novel 1, 2"] {
        assert_eq!(severities("9.5", body), [Severity::Warning], "{body}");
        assert_eq!(severities("9.4", body), [Severity::Error], "{body}");
    }
    assert_eq!(severities("9.5", "exit.far;"), [Severity::Error]);
}

#[test]
fn nesting_is_limited_and_needs_no_stack() {
    let nested = |open: &str, inner: &str, close: &str, depth| open.repeat(depth) + inner + &close.repeat(depth);
    let texts = move |depth| {
        [
            format!(".entry k() {}", nested("{", "ret;", "}", depth)),
            format!(".global .u32 x = {};", nested("(", "1", ")", depth)),
            format!(".global .u32 x = {};", nested("-", "1", "", depth)),
            format!(".global .u32 x{} = {};", "[1]".repeat(depth), nested("{", "1", "}", depth)),
        ]
    };
    let run = move || {
        for text in texts(MAX_NESTING) {
            assert_eq!(messages(&Module::parse_fragment(lanescope_ptx::format(&text).unwrap())), [""; 0]);
        }
        for text in texts(MAX_NESTING + 1).into_iter().chain(texts(100_000)) {
            let found = messages(&Module::parse_fragment(text));
            assert!(matches!(&found[..], [only] if only.contains(&format!("more than {MAX_NESTING}"))), "{found:?}");
        }
    };
    std::thread::Builder::new().stack_size(64 << 10).spawn(run).unwrap().join().unwrap();
}

#[test]
fn a_long_line_is_shown_only_around_the_error() {
    let module = Module::parse_fragment(format!("/* é\u{1b} */{}nop;{}", "ret;".repeat(1000), "ret;".repeat(1000)));
    let shown = module.diagnostics()[0].render("k.ptx", module.text()).to_string();
    assert!(shown.starts_with("k.ptx:1:4009: error: unknown instruction `nop`") && shown.len() < 500, "{shown}");
}
