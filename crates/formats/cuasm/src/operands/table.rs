//! For each mnemonic: the unit that executes it, which of its operands are results, and how wide they are.

use std::sync::LazyLock;

use foldhash::HashMap;

/// A class of instructions that are timed alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unit {
    Alu,
    Fma,
    /// Multiplications with a 64-bit addend.
    Wide,
    Half,
    /// `HFMA2.MMA`, which runs on the tensor cores.
    HalfMma,
    Double,
    Mma,
    /// `CS2R` and the like, which write a pair of registers from the warp's state.
    State,
    Uniform,
    /// The instructions that fill a uniform register without computing.
    UniformMove,
    /// Moves from a thread's registers to uniform ones.
    ToUniform,
    Branch,
    /// The special function unit, which also converts numbers and counts bits.
    Sfu,
    /// Conversions from or to 64 bits.
    WideConversion,
    Shared,
    Global,
    Texture,
    Constant,
    /// The rest of the instructions that use scoreboards.
    Other,
    /// The instructions that `WARPGROUP.DEPBAR` waits for.
    Warpgroup,
}

/// Which operands are results. They always come first.
#[derive(Clone, Copy)]
pub enum Results {
    First(usize),
    /// So many registers, unless an address comes before them, with the predicates on either side of them.
    Registers(usize),
    AllButLast,
}

/// How many registers each operand takes. Predicates and addresses are not counted as operands here.
#[derive(Clone, Copy)]
pub enum Widths {
    /// The operands' widths in order. Any further operand is one register.
    Fixed(&'static [u16]),
    /// Every operand has the size that a modifier such as `.64` gives.
    Sized,
    /// The operand at this index has the size that a modifier gives, and the others are one register.
    SizedAt(usize),
    Multiply,
    FloatToFloat,
    FloatToInteger,
    IntegerToFloat,
    /// An operand with `.F32x2` is a pair, and so is the result.
    Packed,
    /// The number of 8x8 matrices is a modifier.
    Matrices,
    Mma,
    WarpgroupMma,
    TensorMemory,
    /// The state of an mbarrier is a pair.
    Barrier,
    Texture,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub unit: Unit,
    pub results: Results,
    pub widths: Widths,
}

const NONE: Results = Results::First(0);
const ONE: Results = Results::Registers(1);
const TWO_PREDICATES: Results = Results::First(2);
const SINGLE: Widths = Widths::Fixed(&[]);
const PAIRS: Widths = Widths::Fixed(&[2; 4]);

#[rustfmt::skip]
const ROWS: &[(Unit, Results, Widths, &str)] = {
    use Unit::*;
    use Widths::{Fixed, Sized, SizedAt};
    &[
        (Alu, ONE, SINGLE, "BMSK F2FP F2IP FMNMX FMNMX3 FSEL FSET I2FP I2I I2IP IABS IADD3 LEA LOP3 P2R PRMT SGXT SHF"),
        (Alu, ONE, SINGLE, "VABSDIFF VABSDIFF4 VIADDMNMX VIMNMX VIMNMX3"),
        (Alu, ONE, Sized, "IADD IMNMX MOV SEL"),
        (Alu, NONE, SINGLE, "NOP R2P"),
        (Alu, TWO_PREDICATES, Sized, "FSETP ISETP PLOP3"),
        (Alu, Results::AllButLast, SINGLE, "VOTE"),
        (Fma, ONE, SINGLE, "FADD FFMA FHADD FHFMA FMUL FSWZADD IDP VIADD"),
        (Fma, ONE, Widths::Multiply, "IMAD IMUL"),
        (Fma, ONE, Widths::Packed, "FADD2 FFMA2 FMUL2"),
        (Half, ONE, SINGLE, "HADD2 HFMA2 HMNMX2 HMUL2 HSET2 VHMNMX"),
        (Half, TWO_PREDICATES, SINGLE, "HSETP2"),
        (Double, ONE, PAIRS, "DADD DFMA DMUL"),
        (Double, TWO_PREDICATES, PAIRS, "DSETP"),
        (Mma, ONE, Widths::Mma, "BMMA HMMA IMMA OMMA QMMA"),
        (Double, ONE, Widths::Mma, "DMMA"),
        (State, ONE, Fixed(&[2]), "CS2R CS2UR LEPC ULEPC"),
        (State, ONE, Sized, "RPCMOV"),

        (Uniform, ONE, SINGLE, "UBMSK UBREV UF2FP UF2IP UFADD UFFMA UFHADD UFHFMA UFLO UFMNMX UFMUL UFRND UFSEL UFSET"),
        (Uniform, ONE, SINGLE, "UF2F UF2I UI2F UI2FP UI2I UI2IP"),
        (Uniform, ONE, SINGLE, "UIABS ULEA ULOP3 UP2UR UPOPC UPRMT USGXT USHF UVIADD UVIMNMX"),
        (Uniform, ONE, Sized, "UIADD3 UIMNMX USEL"),
        (Uniform, ONE, Widths::Multiply, "UIMAD"),
        (Uniform, NONE, SINGLE, "UR2UP"),
        (Uniform, TWO_PREDICATES, Sized, "UFSETP UISETP UPLOP3"),
        (UniformMove, ONE, Sized, "ULDC UMOV"),
        (UniformMove, Results::AllButLast, SINGLE, "ELECT VOTEU"),
        (ToUniform, ONE, SINGLE, "CREDUX R2UR"),

        (Branch, NONE, SINGLE, "BPT BRA BREAK BSSY BSYNC ENDCOLLECTIVE EXIT JMP KILL NANOSLEEP WARPSYNC YIELD"),
        (Branch, NONE, SINGLE, "ACQBULK DEPBAR PMTRIG PREEXIT UCGABAR_ARV UCGABAR_WAIT WARPGROUP"),
        (Branch, NONE, PAIRS, "BRX BRXU CALL JMX JMXU RET"),

        (Sfu, ONE, SINGLE, "BREV FLO MUFU POPC"),
        (Sfu, Results::First(1), SINGLE, "FCHK"),
        (Sfu, ONE, Sized, "FRND"),
        (Sfu, ONE, Widths::FloatToFloat, "F2F"),
        (Sfu, ONE, Widths::FloatToInteger, "F2I"),
        (Sfu, ONE, Widths::IntegerToFloat, "I2F"),
        (Shared, ONE, Sized, "ATOMS LDS QSPC REDAS SHFL STAS STS"),
        (Shared, ONE, Widths::Matrices, "LDSM MOVM STSM"),
        (Global, Results::Registers(2), Sized, "LD LDG"),
        (Global, ONE, Sized, "ATOM ATOMG CCTL CCTLL LDGDEPBAR LDGSTS LDL RED REDG ST STG STL"),
        (Texture, Results::Registers(2), Widths::Texture, "TEX TLD TLD4 TMML TXD TXQ"),
        (Texture, ONE, SizedAt(0), "SUATOM SULD SURED SUST"),
        (Constant, ONE, Sized, "LDC LDCU"),
        (Other, ONE, SINGLE, "B2R BMOV REDUX S2R S2UR USETMAXREG UTCATOMSWS"),
        (Other, ONE, SizedAt(1), "MATCH"),
        (Other, ONE, Widths::TensorMemory, "LDTM STTM"),
        (Other, ONE, Widths::Barrier, "SYNCS"),
        (Other, NONE, SINGLE, "ARRIVES BAR CGAERRBAR ERRBAR FENCE MEMBAR"),
        (Other, NONE, SINGLE, "UBLKCP UBLKPF UBLKRED UGETNEXTWORKID UVIRTCOUNT"),
        (Other, NONE, SINGLE, "UTCBAR UTCCP UTCHMMA UTCIMMA UTCOMMA UTCQMMA UTCSHIFT"),
        (Other, NONE, SINGLE, "UTMACCTL UTMACMDFLUSH UTMALDG UTMAPF UTMAREDG UTMASTG"),
        (Warpgroup, ONE, Widths::WarpgroupMma, "HGMMA IGMMA QGMMA"),
    ]
};

/// `None` for the mnemonics that CUDA code has not been seen to use, such as those of graphics.
pub fn row(mnemonic: &str) -> Option<Row> {
    static BY_MNEMONIC: LazyLock<HashMap<&str, Row>> = LazyLock::new(|| {
        let each = ROWS.iter().flat_map(|&(unit, results, widths, mnemonics)| {
            mnemonics.split(' ').map(move |mnemonic| (mnemonic, Row { unit, results, widths }))
        });
        each.collect()
    });
    BY_MNEMONIC.get(mnemonic).copied()
}
