//! Containers built by hand. The end-to-end tests of `lanescope run` cover those that nvcc writes.

use lanescope_cubin::{EntryKind, Error, Fatbin, Format, best_ptx, measure};

const PLAIN: u64 = 0x11;
const LZ4: u64 = 0x2011;
const ZSTD: u64 = 0x8011;

fn put(bytes: &mut [u8], offset: usize, value: &[u8]) {
    bytes[offset..][..value.len()].copy_from_slice(value);
}

fn entry(kind: u16, target: u32, flags: u64, contents: &[u8]) -> Vec<u8> {
    let payload = match flags {
        LZ4 => lz4_flex::compress(contents),
        ZSTD => zstd::bulk::compress(contents, 1).unwrap(),
        _ => contents.to_vec(),
    };
    let padded = payload.len().next_multiple_of(8);
    let mut bytes = vec![0; 64 + padded];
    put(&mut bytes, 0, &kind.to_le_bytes());
    put(&mut bytes, 4, &64u32.to_le_bytes());
    put(&mut bytes, 8, &padded.to_le_bytes());
    put(&mut bytes, 16, &(payload.len() as u32).to_le_bytes());
    put(&mut bytes, 28, &target.to_le_bytes());
    put(&mut bytes, 40, &flags.to_le_bytes());
    put(&mut bytes, 56, &contents.len().to_le_bytes());
    put(&mut bytes, 64, &payload);
    bytes
}

fn ptx(target: u32, flags: u64) -> Vec<u8> {
    entry(1, target, flags, format!(".target sm_{target}\n\0").as_bytes())
}

fn fatbin(entries: &[Vec<u8>]) -> Vec<u8> {
    let entries = entries.concat();
    [&[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0][..], &entries.len().to_le_bytes(), &entries].concat()
}

/// An ELF file whose section table comes before its one section, `name`.
fn cubin(name: &str, contents: &[u8]) -> Vec<u8> {
    let names = format!("\0{name}\0");
    let mut bytes = vec![0; 256];
    put(&mut bytes, 0, b"\x7fELF\x02\x01\x01");
    put(&mut bytes, 40, &64u64.to_le_bytes());
    put(&mut bytes, 58, &[64, 0, 3, 0, 1, 0]);
    for (header, name, kind, data) in [(128, 0u32, 3u32, names.as_bytes()), (192, 1, 1, contents)] {
        let offset = bytes.len();
        put(&mut bytes, header, &[name.to_le_bytes(), kind.to_le_bytes()].concat());
        put(&mut bytes, header + 24, &[offset.to_le_bytes(), data.len().to_le_bytes()].concat());
        bytes.extend(data);
    }
    bytes
}

#[test]
fn every_compression_gives_the_same_text() {
    for flags in [PLAIN, LZ4, ZSTD] {
        assert_eq!(best_ptx(&fatbin(&[ptx(80, flags)]), 80).unwrap(), [".target sm_80\n"]);
    }
}

#[test]
fn the_newest_target_that_fits_wins_and_otherwise_the_oldest() {
    let image = fatbin(&[ptx(120, ZSTD), ptx(75, ZSTD), ptx(90, ZSTD), ptx(80, ZSTD)]);
    for (device, chosen) in [(80, 80), (89, 80), (90, 90), (70, 75), (121, 120)] {
        assert_eq!(best_ptx(&image, device).unwrap(), [format!(".target sm_{chosen}\n")]);
    }
}

#[test]
fn cubins_give_their_embedded_ptx_only_when_there_is_no_other() {
    let embedding = cubin(".nv_debug_ptx_txt.42", b".version 8.0\0.target sm_80\0");
    let expected = ".version 8.0\n.target sm_80\n";
    assert_eq!(best_ptx(&embedding, 80).unwrap(), [expected]);
    assert_eq!(best_ptx(&fatbin(&[entry(2, 80, ZSTD, &embedding)]), 80).unwrap(), [expected]);
    assert_eq!(best_ptx(&fatbin(&[entry(2, 80, PLAIN, &embedding), ptx(90, LZ4)]), 80).unwrap(), [".target sm_90\n"]);
    assert_eq!(best_ptx(&fatbin(&[entry(2, 80, PLAIN, &cubin(".text", b"code"))]), 80), Err(Error::NoPtx));
}

#[test]
fn entries_are_listed_without_being_decompressed() {
    let mut damaged = ptx(90, ZSTD);
    damaged[64..].fill(0xff);
    let image = fatbin(&[damaged, ptx(80, LZ4)]);
    let listed: Vec<_> = Fatbin::parse(&image).unwrap().entries.iter().map(|e| (e.kind, e.target)).collect();
    assert_eq!(listed, [(EntryKind::Ptx, 90), (EntryKind::Ptx, 80)]);
    assert!(best_ptx(&image, 80).is_ok());
    assert!(matches!(best_ptx(&image, 90), Err(Error::CorruptFatbin { offset: 16, .. })));
}

#[test]
fn a_stated_size_past_the_limit_or_short_of_the_data_is_refused() {
    for flags in [LZ4, ZSTD] {
        let mut lying = ptx(80, flags);
        put(&mut lying, 56, &(1u64 << 40).to_le_bytes());
        assert_eq!(best_ptx(&fatbin(&[lying.clone()]), 80), Err(Error::TooLarge(1 << 40)));
        put(&mut lying, 56, &3u64.to_le_bytes());
        assert!(matches!(best_ptx(&fatbin(&[lying]), 80), Err(Error::CorruptFatbin { .. })));
    }
}

#[test]
fn images_are_measured_from_their_headers() {
    for image in [fatbin(&[ptx(80, LZ4), ptx(90, PLAIN)]), cubin(".text", b"code")] {
        assert_eq!(measure(Format::of(&image), |size| &image[..size]), Ok(Some(image.len())));
    }
}

#[test]
fn truncated_and_mutated_images_never_panic() {
    let embedding = cubin(".nv_debug_ptx_txt", b".target sm_80\0");
    let images =
        [fatbin(&[ptx(80, LZ4)]), fatbin(&[ptx(80, ZSTD)]), fatbin(&[entry(2, 80, LZ4, &embedding)]), embedding];
    let mut state = 1u64;
    let mut random = move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize
    };
    for image in images {
        assert!((4..image.len()).all(|length| best_ptx(&image[..length], 80).is_err()));
        let refused = (0..3000).filter(|_| {
            let mut mutant = image.clone();
            for _ in 0..3 {
                mutant[random() % image.len()] = random() as u8;
            }
            best_ptx(&mutant, 80).is_err()
        });
        assert!(refused.count() > 100);
    }
}

#[test]
fn a_section_without_bytes_adds_nothing_to_a_cubin() {
    let mut image = cubin(".nv.global", b"");
    put(&mut image, 192 + 4, &0x7000_0007_u32.to_le_bytes());
    put(&mut image, 192 + 32, &(1_u64 << 40).to_le_bytes());
    assert_eq!(measure(Format::Cubin, |size| &image[..size]), Ok(Some(image.len())));
}

#[test]
fn data_that_only_starts_like_a_fatbin_is_passed_over() {
    let file = [&b"host"[..], &fatbin(&[])[..8], b"any data", &fatbin(&[ptx(80, PLAIN)])].concat();
    assert_eq!(lanescope_cubin::all_ptx(&file).collect::<Vec<_>>(), [Ok(".target sm_80\n".into())]);
}
