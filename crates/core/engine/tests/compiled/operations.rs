//! Random operations, and values at which they are apt to go wrong.

use fastrand::Rng;
use lanescope_ir::Class::{self, B32, B64, Predicate};
use lanescope_ir::{ApproxOp, FloatOp, FloatTest, Format, IntOp, Op, Rounding, Sign, Test, WordOp};

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

pub fn interesting(random: &mut Rng) -> u64 {
    let word = |random: &mut Rng| match random.u8(..7) {
        // Products and quotients of these round to the least normal number.
        6 => pick(random, &[0x00ff_ffff, 0x3f00_0000, 0x4000_0000, 0x0080_0000, 0x3f7f_ffff, 0xffc1_2345]),
        0 => pick(
            random,
            &[0, 1, 1 << 31, u32::MAX, u32::MAX >> 1, 0x7f80_0000, 0xff80_0000, 0x7f80_0001, 0x4f00_0000, 0x7ff0_0000],
        ),
        1 => random.u32(..70),
        2 => 1 << random.u32(..32),
        3 => random.u32(..),
        _ => (200.0 * random.f32() - 100.0).to_bits(),
    };
    if random.u8(..4) == 0 {
        (1e10 * (random.f64() - 0.5)).to_bits()
    } else {
        u64::from(word(random)) << 32 | u64::from(word(random))
    }
}

/// With the classes of its operands.
pub fn any(random: &mut Rng) -> (Op, Vec<Class>) {
    let class = pick(random, &[B32, B32, B64]);
    let sign = pick(random, &[Sign::Signed, Sign::Unsigned]);
    let formats = [Format::F32, Format::F32, Format::F32, Format::F64, Format::F64, Format::F16, Format::Bf16];
    let format = pick(random, &formats);
    let other = pick(random, &formats);
    let roundings =
        [Rounding::Nearest, Rounding::Nearest, Rounding::Nearest, Rounding::Zero, Rounding::Down, Rounding::Up];
    let rounding = pick(random, &roundings);
    let flush = random.u8(..4) == 0;
    let negate = random.bool();
    let int = |op, operands: &[Class]| (Op::Int(op, class), operands.to_vec());
    let float = |op, count| (Op::Float { op, format, rounding, flush }, vec![format.class(); count]);
    match random.u8(..30) {
        0..5 => int(
            pick(random, &[IntOp::Add, IntOp::Add, IntOp::Sub, IntOp::Mul, IntOp::And, IntOp::Or, IntOp::Xor]),
            &[class; 2],
        ),
        5 => int(
            pick(
                random,
                &[IntOp::MulHigh(sign), IntOp::Div(sign), IntOp::Rem(sign), IntOp::Min(sign), IntOp::Max(sign)],
            ),
            &[class; 2],
        ),
        6 | 7 => int(pick(random, &[IntOp::ShiftLeft, IntOp::ShiftRight(sign)]), &[class, B32]),
        8 => int(IntOp::MulAdd, &[class; 3]),
        9 => int(pick(random, &[IntOp::Abs, IntOp::LeadingZeros, IntOp::CountOnes]), &[class]),
        10 if negate => int(IntOp::Extract(sign), &[class, B32, B32]),
        10 => int(IntOp::Insert, &[class, class, B32, B32]),
        11 if negate => (Op::Word(WordOp::Logic3), vec![B32; 4]),
        11 => (Op::Word(pick(random, &[WordOp::FunnelLeft, WordOp::FunnelRight, WordOp::PermuteBytes])), vec![B32; 3]),
        12 if negate => (Op::Extend(sign), vec![B32]),
        12 => (Op::WideMulAdd(sign), vec![B32, B32, B64]),
        13 if flush => (Op::Concatenate, vec![B32; 2]),
        13 => (pick(random, &[Op::LowWord, Op::HighWord]), vec![B64]),
        14..17 => (
            Op::Compare {
                test: pick(random, &[Test::Equal(class), Test::Less(class, sign), Test::Less(class, sign)]),
                negate,
            },
            vec![class; 2],
        ),
        17 => {
            let tests =
                [FloatTest::Less, FloatTest::LessOrEqual, FloatTest::Equal, FloatTest::Unequal, FloatTest::Ordered];
            (Op::Compare { test: Test::Float(pick(random, &tests), format), negate }, vec![format.class(); 2])
        }
        18 => (Op::Int(pick(random, &[IntOp::And, IntOp::Or, IntOp::Xor]), Predicate), vec![Predicate; 2]),
        19..22 => {
            let class = if flush { Predicate } else { class };
            if negate { (Op::Move(class), vec![class]) } else { (Op::Select(class), vec![class, class, Predicate]) }
        }
        22 | 23 => float(
            pick(random, &[FloatOp::Add, FloatOp::Sub, FloatOp::Mul, FloatOp::Div, FloatOp::Min, FloatOp::Max]),
            2,
        ),
        24 => float(FloatOp::MulAdd, 3),
        25 => float(pick(random, &[FloatOp::Sqrt, FloatOp::Integral, FloatOp::Flush, FloatOp::Saturate]), 1),
        26 if negate => (Op::Approx { op: ApproxOp::Div, flush }, vec![B32; 2]),
        26 => (
            Op::Approx { op: pick(random, &[ApproxOp::Exp2, ApproxOp::Rsqrt, ApproxOp::Sin, ApproxOp::Log2]), flush },
            vec![B32],
        ),
        27 => (Op::FloatToFloat { from: format, to: other, rounding }, vec![format.class()]),
        28 => (Op::IntToFloat { from: class, sign, to: format, rounding }, vec![class]),
        _ => (Op::FloatToInt { from: format, to: class, sign }, vec![format.class()]),
    }
}
