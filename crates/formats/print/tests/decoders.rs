//! The decoders, on buffers built from the layouts' descriptions, whole, cut and corrupted.

use lanescope_print::{Damage, Decoder, Transcript, amd, ascend, stream};

fn u32s(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn u64s(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn padded(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0; 7][..bytes.len().wrapping_neg() % 8]].concat()
}

fn record(kind: u32, parts: &[Vec<u8>]) -> Vec<u8> {
    let body = padded(&parts.concat());
    [u32s(&[kind, body.len() as u32]), body].concat()
}

struct Sample {
    decoder: fn() -> Box<dyn Decoder>,
    bytes: Vec<u8>,
}

impl Sample {
    /// Feeds `bytes` in pieces of `size`.
    fn decode(&self, bytes: &[u8], size: usize) -> (Transcript, Result<(), Damage>) {
        let mut decoder = (self.decoder)();
        let mut transcript = Transcript::default();
        let mut pending = Vec::new();
        let outcome = bytes.chunks(size).chain([&[][..]]).try_for_each(|piece| {
            pending.extend(piece);
            decoder.feed(&pending, piece.is_empty(), &mut transcript).map(|used| drop(pending.drain(..used)))
        });
        (transcript, outcome)
    }

    #[track_caller]
    fn gives(&self, output: &str, warnings: &[&str]) -> Transcript {
        let (transcript, outcome) = self.decode(&self.bytes, usize::MAX);
        assert_eq!((&*String::from_utf8_lossy(&transcript.output), outcome), (output, Ok(())));
        assert_eq!(transcript.warnings.len(), warnings.len(), "{:?}", transcript.warnings);
        transcript.warnings.iter().zip(warnings).for_each(|(given, piece)| assert!(given.contains(piece), "{given}"));
        transcript
    }
}

fn counted(text: &str) -> Vec<u8> {
    [u64s(&[text.len() as u64]), padded(text.as_bytes())].concat()
}

fn stream_sample() -> Sample {
    let origin = || u32s(&[1, 2, 3, 4, 5, 6]);
    let records = [
        [&stream::MAGIC[..], &u32s(&[stream::VERSION, 0])].concat(),
        record(1, &[u64s(&[77]), counted("isf"), counted("%d %5s %.1f\n")]),
        record(2, &[origin(), u64s(&[77, -3i64 as u64]), counted("é"), u64s(&[2.5f64.to_bits()])]),
        record(99, &[u64s(&[0])]),
        record(4, &[origin(), counted("t"), u32s(&[0x6902, 2]), u64s(&[2, 1]), vec![1, 0, 0xfe, 0xff]]),
        record(5, &[origin(), counted("now"), u64s(&[12])]),
        record(6, &[u64s(&[41, 0])]),
        record(7, &[]),
    ];
    Sample { decoder: || Box::<stream::Stream>::default(), bytes: records.concat() }
}

/// The part of a print record from its format's offset on. `%s` of slot 0 gives `text`.
fn ascend_call(format: &str, slots: &[u64], text: &str) -> Vec<u8> {
    let distance = (8 * slots.len() + 8 + format.len() + 1) as u64;
    [u64s(&[16 + 8 * slots.len() as u64, distance]), u64s(slots), format!("{format}\0{text}\0").into_bytes()].concat()
}

fn ascend_line(text: &str) -> Vec<u8> {
    record(1, &[u32s(&[0, 0]), ascend_call("%s\n", &[], text)])
}

fn ascend_block(kind: u32, ring: &[u8], read: usize, write: usize) -> Vec<u8> {
    let size = ring.len() as u32;
    let info = |kind, offset| [u32s(&[kind, 16]), u64s(&[offset as u64, 0])].concat();
    [u32s(&[size + 104, 0, 1, size, kind << 16 | 0xae86]), vec![0; 36], info(9, read), ring.to_vec(), info(8, write)]
        .concat()
}

fn ascend_sample(blocks: &[Vec<u8>]) -> Sample {
    Sample { decoder: || Box::<ascend::Area>::default(), bytes: blocks.concat() }
}

fn ascend_core(records: &[Vec<u8>]) -> Sample {
    let records = records.concat();
    ascend_sample(&[ascend_block(1, &[&records[..], &[0; 16]].concat(), 0, records.len())])
}

fn ascend_records() -> Sample {
    let shape = |lengths: &[u32]| u32s(&[&[lengths.len() as u32], lengths, &[0; 8][lengths.len()..]].concat());
    let tensor = |code, lengths, data: &[u8]| {
        record(
            2,
            &[u32s(&[0x20, code, 9, 0, 3 << 16 | 1]), shape(lengths), u32s(&[0, data.len() as u32]), data.to_vec()],
        )
    };
    ascend_core(&[
        record(
            4,
            &[u32s(&[0, 0]), ascend_call("%s %x %p %F %%\n", &[u64::MAX, 0, f32::INFINITY.to_bits().into()], "a")],
        ),
        record(1, &[u32s(&[0, 0]), ascend_call("%4s %c %.1f\n", &[65, 1.5f32.to_bits().into()], "b")]),
        record(1, &[u32s(&[0, 0]), ascend_call("%s %d end\n", &[], "c")]),
        record(3, &[shape(&[2, 3])]),
        tensor(2, &[], &[1, 2, 3, 0xfc]),
        tensor(4, &[], &[7; 32]),
        tensor(36, &[1, 1], &[0x38, 0x40]),
        record(6, &[u32s(&[5, 0]), u64s(&[100, 8, 90, 0])]),
    ])
}

fn ascend_wrapped() -> Sample {
    let [first, second] = ["first", "second"].map(ascend_line);
    let core = |filler: Vec<u8>| {
        ascend_block(0, &[&second[..], &[0; 8], &first, &filler].concat(), second.len() + 8, second.len())
    };
    let simt = record(0xf0f0_0f0f, &[u32s(&[1, 0, 0, 7, 0, 0]), vec![0; 16], ascend_call("%s\n", &[], "simt")]);
    let mut ring = [simt, record(0xf0a5_5a0f, &[vec![0; 8]])].concat();
    ring.rotate_left(24);
    let shared = ascend_block(2, &ring, 3 * ring.len() - 24, 4 * ring.len() - 24);
    ascend_sample(&[core(record(10, &[vec![1; 16]])), core(vec![1; 8]), core(vec![]), shared])
}

fn amd_buffer(records: &[Vec<u8>], room: u32) -> Vec<u8> {
    let records = records.concat();
    [u32s(&[records.len() as u32, records.len() as u32 + room]), records].concat()
}

fn amd_decoder(entries: &[&str]) -> Box<dyn Decoder> {
    let mut formats = amd::Formats::default();
    entries.iter().for_each(|entry| formats.add(entry.as_bytes()).unwrap());
    Box::new(amd::Buffer::new(formats))
}

fn hip_sample() -> Sample {
    let call =
        |flags: u32, body: &[Vec<u8>]| [u32s(&[(4 + body.concat().len() as u32) << 2 | flags]), body.concat()].concat();
    let records = [
        call(2, &[u64s(&[0xabc]), padded(b"ab\0"), u64s(&[u32::MAX.into()])]),
        call(1, &[padded(b"bad\n\0")]),
        call(0, &[padded(b"%.*f %d\n\0"), u64s(&[1, 2.5f64.to_bits()])]),
    ];
    Sample { decoder: || amd_decoder(&["0:0:abc,[%12s]: %d, so\n"]), bytes: amd_buffer(&records, 16) }
}

fn opencl_sample() -> Sample {
    let floats = u32s(&[0.5f32, 1.5, 2.5, 9.0].map(f32::to_bits));
    let records = [[u32s(&[1]), floats, vec![1, 0, 0xfe, 0xff]].concat(), [u32s(&[2]), padded(b"text\0")].concat()];
    Sample {
        decoder: || amd_decoder(&["1:2:16:4:%.1v3hlf\\72%v2hd\\n", "2:1:8:%s"]),
        bytes: amd_buffer(&records, 4000),
    }
}

fn hostcall_sample() -> Sample {
    let packet = |flags: u64, lanes: [&[u8]; 2]| {
        let slot =
            |data: &[u8]| [&u64s(&[flags | (data.len() as u64 / 8) << 5]), data, &[0; 56][data.len()..]].concat();
        [u64s(&[0, 0b1010]), u32s(&[2, 1]), slot(lanes[0]), slot(lanes[1])].concat()
    };
    let packets = [
        packet(1, [&u64s(&[0]), &u64s(&[1])]),
        packet(0, [b"%d %s\n\0\0", b"no %d\n\0\0"]),
        packet(2, [b"\x07\0\0\0\0\0\0\0up\0\0\0\0\0\0", &u64s(&[8])]),
    ];
    Sample { decoder: || Box::<amd::Trace>::default(), bytes: packets.concat() }
}

fn samples() -> [Sample; 6] {
    [stream_sample(), ascend_records(), ascend_wrapped(), hip_sample(), opencl_sample(), hostcall_sample()]
}

#[test]
fn a_stream_has_every_kind_of_record() {
    let mut sample = stream_sample();
    let text = "-3    é 2.5\nt: int16[2, 1]\n[[1],\n[-2]]\nnow at 12\n";
    sample.gives(text, &["unknown kind 99", "41 records were dropped"]);
    sample.bytes[8] = 2;
    assert!(sample.decode(&sample.bytes, 99).1.unwrap_err().cause.contains("has version 2"));
    sample.bytes.remove(4);
    assert!(sample.decode(&sample.bytes, 99).1.unwrap_err().cause.contains("line ends were converted"));
}

#[test]
fn ascend_records_read_as_the_vendors_but_whole() {
    let head = |name, size| {
        format!("[AIV Block 3] DumpTensor: desc=9, addr=0x20, data_type={name}, position=UB, dump_size={size}\n")
    };
    let text = [
        "a ffffffffffffffff 0 inf %\n   b A 1.5\nc %d end\n".to_owned(),
        head("int8", 4) + "shape is [2, 3], dumpSize is 4, data is not enough.\n[[1,2,3],\n[-4,-,-]]\n",
        head("uint8", 32) + "[" + &"7, ".repeat(31) + "\n7]\n",
        head("float8_e4m3fn", 2)
            + "shape is [1, 1], dumpSize is 2, dumpSize is greater than shapeSize.\n[[1.000000]]\n",
        "descId is 5, rsv is 0, timeStamp is 100, pcPtr is 8, entry is 90.\n".to_owned(),
    ];
    ascend_records().gives(&text.concat(), &["does not know `%4s`", "more specifiers"]);
}

#[test]
fn ascend_rings_wrap_with_and_without_a_skip_record() {
    ascend_wrapped().gives(&("first\nsecond\n".repeat(3) + "simt\n"), &["still being written"]);
}

#[test]
fn damage_is_located_after_the_records_before_it() {
    let line = ascend_line("kept");
    let sample = ascend_core(&[line.clone(), record(0xbad, &[]), line.clone()]);
    let (transcript, outcome) = sample.decode(&sample.bytes, usize::MAX);
    let damage = Damage { offset: 80 + line.len() as u64, cause: "no record has type 0xbad".to_owned() };
    assert_eq!((&transcript.output[..], outcome), (&b"kept\n"[..], Err(damage)));
    assert_eq!(sample.decode(&sample.bytes[..84 + line.len()], 7).0.output, b"kept\n");
}

#[test]
fn amd_buffers_and_packets() {
    let transcript = hip_sample().gives("[          ab]: -1, so\n2.5 %d\n", &["more specifiers", "buffer is full"]);
    assert_eq!(transcript.errors, b"bad\n");
    opencl_sample().gives("0.5,1.5,2.5:1,-2\ntext\n", &[]);
    assert_eq!(hostcall_sample().gives("7 up\n", &[]).errors, b"no 8\n");
}

#[test]
fn hostcall_answers_with_an_id_and_then_a_count() {
    let mut host = amd::Hostcall::default();
    let mut transcript = Transcript::default();
    let mut payloads = [[1 | 1 << 5, 0, 0, 0, 0, 0, 0, 0]; 2];
    payloads.iter_mut().for_each(|payload| host.serve(payload, 0, &mut transcript).unwrap());
    for (payload, text) in payloads.iter_mut().zip([b"one\0\0\0\0\0", b"three\0\0\0"]).rev() {
        payload[0] |= 2;
        payload[1] = u64::from_le_bytes(*text);
        host.serve(payload, 0, &mut transcript).unwrap();
    }
    assert_eq!((&transcript.output[..], payloads.map(|payload| payload[0])), (&b"threeone"[..], [3, 5]));
}

#[test]
fn a_cut_gives_the_start_of_the_text_and_then_damage() {
    for sample in [stream_sample(), ascend_records(), hip_sample(), opencl_sample(), hostcall_sample()] {
        let whole = sample.decode(&sample.bytes, usize::MAX).0;
        for length in 1..sample.bytes.len() {
            let (transcript, outcome) = sample.decode(&sample.bytes[..length], 13);
            assert!(whole.output.starts_with(&transcript.output) && outcome.unwrap_err().offset <= length as u64);
        }
    }
}

#[test]
fn corrupt_input_gives_the_same_bounded_result_in_pieces_of_any_size() {
    let samples = samples();
    lanescope_fuzzing::fuzz(30_000, |rng| {
        let sample = rng.choice(&samples).unwrap();
        let mut bytes = sample.bytes.clone();
        for _ in 0..rng.usize(..5) {
            let at = rng.usize(..bytes.len());
            let from = rng.usize(..bytes.len());
            let room = bytes.len() - at.max(from);
            match rng.u8(..5) {
                0 => bytes[at] = rng.u8(..),
                1 => bytes[at] = *rng.choice(b"\0\x01\x02\x08%*.sv").unwrap(),
                2 => bytes[at & !3..].iter_mut().take(rng.usize(4..=8)).for_each(|byte| *byte = 0xff),
                3 => bytes.copy_within(from..from + room.min(24), at),
                _ => bytes.truncate(at + 1),
            }
        }
        let whole = sample.decode(&bytes, usize::MAX);
        assert!(whole.0.output.len() < 4 << 20);
        assert_eq!(sample.decode(&bytes, rng.usize(1..100)), whole);
    });
}
