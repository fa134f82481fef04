//! Keeps `docs/reference/functions.md` true, from what the core library exports. With `UPDATE=1` it rewrites the page.

use std::collections::BTreeSet;
use std::{env, fs};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/functions.md");
/// Each line has `+` or `-`, and one of the vendors' names.
const FORWARDED: &str = include_str!(concat!(env!("OUT_DIR"), "/forwarded.txt"));
const INTRODUCTION: &str = "# API coverage

`UPDATE=1 cargo test -p lanescope --test functions` writes this page from what the libraries export. A name stands for its
newest version, and for its per-thread forms. A function that is not supported returns that error, and says its name on stderr.
";

#[test]
fn the_page_lists_what_the_libraries_export() {
    let base = |line: &'static str| line[1..].split_once("_v").map_or(&line[1..], |(base, _)| base);
    let names = |sign| FORWARDED.lines().filter(|line| line.starts_with(sign)).map(base).collect::<BTreeSet<_>>();
    let (supported, mut page) = (names('+'), INTRODUCTION.to_owned());
    let missing = &names('-') - &supported;
    for (api, prefix) in [("Runtime", "cuda"), ("Driver", "cu"), ("HIP", "hip")] {
        for (state, names) in [("supported", &supported), ("not supported", &missing)] {
            let own = names.iter().filter(|name| name.strip_prefix(prefix).is_some_and(|rest| !rest.starts_with("da")));
            let own: Vec<_> = own.map(|name| format!("`{name}`")).collect();
            page += &format!("\n## {api}: {} {state}\n\n", own.len());
            page.extend(own.chunks(4).map(|line| line.join(" ") + "\n"));
        }
    }
    if env::var_os("UPDATE").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    assert!(fs::read_to_string(PAGE).unwrap() == page, "the page is out of date: run this test with UPDATE=1");
}
