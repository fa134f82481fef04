//! Each warning, on a planted mistake and on its correct neighbour. No toolkit is needed.

use lanescope_cuasm::{Options, Severity, assemble};

/// A kernel for sm_120, with 8 bytes of parameters at 0x380.
const TEXT: &str = include_str!("version-1.cuasm");
const TARGETS: [u32; 7] = [75, 80, 86, 89, 90, 100, 120];

/// Expands a line such as `B0 W1 S4: MOV R0, R1`. The stall is 15 unless it is given.
fn expand(line: &str) -> String {
    if line.ends_with(':') || line.is_empty() {
        return format!("{line}\n");
    }
    let (fields, instruction) = line.split_once(": ").unwrap_or(("", line));
    let field = |letter| fields.split(' ').find_map(|field| field.strip_prefix(letter));
    let waits: String =
        ('0'..='5').map(|n| if field('B').is_some_and(|all| all.contains(n)) { n } else { '-' }).collect();
    let [read, write] = ['R', 'W'].map(|letter| field(letter).unwrap_or("-"));
    format!("[B{waits}:R{read}:W{write}:Y:S{:0>2}] {instruction} ;\n", field('S').unwrap_or("15"))
}

/// The text of a kernel that writes R0 to R7, P0 and UR4 to UR5, and then runs `code`, whose lines end in `;`.
fn kernel(target: u32, code: &str) -> String {
    let start = "CS2R R0, SRZ; CS2R R2, SRZ; CS2R R4, SRZ; CS2R R6, SRZ; ISETP.NE.AND P0, PT, R0, RZ, PT; \
                 UMOV UR4, URZ; UMOV UR5, URZ";
    let lines: String = start.split(';').chain(code.split(';')).map(|line| expand(line.trim())).collect();
    let (before, rest) = TEXT.split_once("scale: /*0000*/\n").unwrap();
    let after = &rest[rest.find("\t.section").unwrap()..];
    let before = before.replace("0x6007802", &format!("0x600{target:02x}02"));
    format!("{before}scale: /*0000*/\n{lines}[B------:R-:W-:-:S05] /*0080*/ EXIT ;\n{after}")
}

#[track_caller]
fn warnings(text: &str) -> Vec<String> {
    let assembly = assemble(text, Options::default());
    assert!(assembly.cubin.is_some(), "{:?}", assembly.diagnostics);
    let found = assembly.diagnostics.iter().filter(|diagnostic| diagnostic.severity == Severity::Warning);
    found.map(|diagnostic| diagnostic.render("k", text).to_string()).collect()
}

/// `code` has parts such as `<wrong|right>`. With the wrong ones it must give just the warning `expected`, and with the
/// right ones none.
#[track_caller]
fn check_on(target: u32, code: &str, expected: &str) {
    let [wrong, right] = [0, 1].map(|side| {
        let parts = code.split(['<', '>']).map(|part| part.split('|').nth(side).unwrap_or(part));
        warnings(&kernel(target, &parts.collect::<String>()))
    });
    assert!(wrong.len() == 1 && wrong[0].contains(expected), "sm_{target}: {wrong:#?}");
    assert!(right.is_empty(), "sm_{target}: {right:#?}");
}

#[track_caller]
fn check(code: &str, expected: &str) {
    for target in TARGETS {
        check_on(target, code, expected);
    }
}

#[test]
fn a_warning_points_at_the_register_and_names_the_producer_and_the_fix() {
    let text = kernel(120, "W2: LDS.64 R4, [R0]; FADD R1, R1, R5");
    let line = text.lines().position(|line| line.contains("LDS.64")).unwrap() + 1;
    let [warning] = &warnings(&text)[..] else { panic!() };
    assert!(warning.starts_with(&format!("k:{}:36: warning: R5 is read without a wait for scoreboard 2", line + 1)));
    assert!(warning.contains(&format!("`LDS.64 R4, [R0]` on line {line} may not have written it yet")), "{warning}");
    assert!(warning.contains("put 2 in the B field here"), "{warning}");
}

#[test]
fn a_stall_must_cover_a_fixed_latency() {
    check("S<3|4>: FADD R0, R1, R2; FMUL R3, R0, R0", "R0 is read after a stall of 3, and needs at least 4");
    check("S<4|5>: FADD R0, R1, R2; LOP3.LUT R3, R0, R1, RZ, 0xc0, !PT", "add 1 to the S fields");
    check("S2: FADD R0, R1, R2; S<1|2>: NOP; FMUL R3, R0, R0", "stall of 3");
    check("S<1|0>: FADD R0, R1, R2; FMUL R3, R0, R0", "stall of 1");
    check("S<11|13>: ISETP.NE.AND P1, PT, R0, RZ, PT; @P1 EXIT", "P1 is read after a stall of 11");
    check("S<5|6>: USHF.L.U32 UR4, UR5, 0x1, URZ; MOV R0, UR4", "UR4 is read after a stall of 5");
    check("S1: @P0 FADD R0, R1, R2; @<|!>P0 FMUL R3, R0, R0", "stall of 1");
}

#[test]
fn latencies_depend_on_the_target() {
    let store = |stall| format!("S<{}|{stall}>: MOV R0, R1; STS [R2], R0", stall - 1);
    check_on(75, &store(8), "needs at least 8");
    check_on(80, &store(5), "needs at least 5");
    let mma = |stall| format!("HMMA.16816.F32 R8, R0, R4, RZ; S<{}|{stall}>: NOP; FADD R0, R11, R11", stall - 1);
    check_on(80, &mma(9), "R11 is read after a stall of 23, and needs at least 24");
    check_on(120, &mma(13), "needs at least 28");
    check_on(90, "S<7|8>: DADD R0, R2, R4; DMUL R2, R0, R0", "needs at least 8");
    check_on(86, "<|W0>: DADD R0, R2, R4; B0: FADD R2, R1, R1", "has no scoreboard");
}

#[test]
fn stalls_are_added_up_along_branches() {
    check("top:; @P1 MOV R0, R1; S1: ISETP.NE.AND P1, PT, R0, RZ, PT; S<5|12>: @P0 BRA `(top)", "P1 is read after");
}

#[test]
fn a_scoreboard_takes_a_cycle_to_be_set() {
    check("W0 S<1|2>: LDS R0, [R1]; B0: MOV R2, R0", "scoreboard 0 is waited for after a stall of 1");
}

#[test]
fn a_result_needs_a_wait_before_it_is_read_or_overwritten() {
    check("W1: LDS.128 R8, [R0]; B<0|1>: MOV R0, R11", "R11 is read without a wait for scoreboard 1");
    check("W1: MUFU.RCP R1, R0; <|B1>: MOV R1, RZ", "R1 is overwritten without a wait for scoreboard 1");
    check("W1: SHFL.IDX P1, R1, R0, RZ, 0x1f; <|B1>: @P1 EXIT", "P1 is read without");
    check("W3: S2UR UR4, SR_CTAID.X; <|B3>: MOV R0, UR4", "UR4 is read without");
    check("W1: LDS R1, [R0]; DEPBAR.LE SB<0|1>, 0x0; MOV R0, R1", "R1 is read without");
    check("<|W0>: S2R R1, SR_TID.X; B0: MOV R0, R1", "no scoreboard for it");
}

#[test]
fn a_source_needs_a_wait_before_it_is_overwritten() {
    check("R4: STS.64 [R0], R2; <|B4>: MOV R3, RZ", "R3 is overwritten without a wait for scoreboard 4");
    check("<|R4>: STS [R0], R2; B4: MOV R0, RZ", "that instruction's R field");
    check("W2: LDS R1, [R0]; <|B2>: MOV R0, RZ", "may not have read it yet");
}

#[test]
fn a_wait_covers_earlier_instructions_that_finish_in_order() {
    check("LDS R1, [R0]; W0: <MUFU.RCP R2, R0|LDS R2, [R0]>; B0: MOV R3, R1", "R1 is read after an instruction");
    check("<|W0>: LDL R1, [R0]; W0: LDL R2, [R0]; B0: MOV R3, R1", "R1 is read after an instruction");
    check("STS [R0], R1; R0: STL [R2], R3; <|B0>: MOV R1, RZ", "R1 is overwritten without a wait for scoreboard 0");
}

#[test]
fn scoreboards_are_followed_along_branches_and_round_loops() {
    check("W0: LDS R1, [R0]; <|B0>: @P0 BRA `(join); B0: NOP; join:; MOV R2, R1", "R1 is read without");
    check("top:; <|B0>: MOV R2, R1; W0: LDS R1, [R0]; @P0 BRA `(top)", "R1 is read without");
    check("W0: LDS R1, [R0]; <@P0 |>BRA `(end); MOV R2, R1; end:", "R1 is read without");
    check("W0: LDS R1, [R0]; <|B0>: CALL.REL.NOINC `(f); EXIT; f:; MOV R2, R1", "R1 is read without");
}

#[test]
fn opposite_guards_exclude_each_other_until_the_predicate_changes() {
    check("W0: @P0 LDS R1, [R0]; ISETP.EQ.AND P<0|1>, PT, R2, RZ, PT; @!P0 MOV R1, RZ", "R1 is overwritten");
}

#[test]
fn a_register_must_be_written_before_it_is_read() {
    check("FADD R0, R<20|2>, R1", "R20 is read, but never written");
    check("MOV R0, UR<6|4>", "UR6 is read, but never written");
    check("@P<3|0> EXIT", "P3 is read, but never written");
    check("MOV R8, RZ; <|MOV R9, RZ>; STS.64 [R0], R8", "R9 is read, but never written");
    check("<|MOV R8, RZ>; FADD R0, R8, R1; MOV R8, RZ", "R8 is read before anything has written it");
    check("@P0 BRA `(on); MOV R8, RZ; <|@P0 >EXIT; on:; FADD R0, R8, R1", "R8 is read before");
    // ptxas fills a register by halves in this way.
    check("PRMT R<9|8>, R0, 0x7610, R8", "R8 is read, but never written");
}

#[test]
fn a_hidden_descriptor_is_read_too() {
    let with = |register| kernel(80, "STG.E [R0.64], R2").replace("R2 ;", &format!("R2 ; .desc {register}"));
    assert!(warnings(&with("UR6"))[0].contains("UR6 is read, but never written"));
    assert!(warnings(&with("UR4")).is_empty());
}

#[test]
fn pairs_and_quads_must_be_aligned() {
    check("W0: DADD R8, R<1|2>, R4", "R1 starts a pair of registers, so it must be even");
    check("IMAD.WIDE R<9|8>, R1, R3, R4", "move the value to R8 or R10");
    check("W0: LDS.128 R<10|8>, [R1]", "R10 starts a group of 4 registers, so it must be a multiple of 4");
    check("W0: F2F.<F64.F32|F32.F64> R9, R2", "R9 starts a pair");
    check_on(90, "STG.E desc[UR4][R<1|2>.64], R1", "R1 starts a pair");
    check_on(80, "HMMA.16816.F32 R8, R<2|0>, R6, RZ", "R2 starts a group of 4");
}

#[test]
fn a_constant_must_not_lie_past_the_parameters() {
    check("W0: LDC R0, c[0x0][<0x388|0x384>]", "they take 8 bytes, from 0x380 to 0x387");
    check("W0: LDC<.64|> R0, c[0x0][0x384]", "c[0x0][0x384] reads past the end of the kernel's parameters");
    check("W0: LDC.U8 R0, c[0x0][<0x388|0x387>]", "past the end");
    check_on(80, "FADD R0, R1, c[<0x0|0x3>][0x400]", "past the end");
}

#[test]
fn nothing_is_assumed_about_an_unknown_instruction() {
    check("W0: LDS R1, [R0]; <NOP|.inst 0x1>; MOV R2, R1", "R1 is read without");
    check("<NOP|.inst 0x1>; FADD R0, R20, R1", "R20 is read");
}

#[test]
fn compiled_code_gives_no_warning_until_it_loses_a_wait() {
    assert!(warnings(&TEXT.replace(".fingerprint", "//")).is_empty());
    assert_eq!(warnings(&TEXT.replace("[B--2---", "[B------")).len(), 1);
}
