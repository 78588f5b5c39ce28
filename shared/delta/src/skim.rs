//! Cuts the statistics out of a commit before it is parsed. They are most of its bytes, and a JSON parser slows down
//! at each of their escaped quotes.

use memchr::memmem::Finder;

const OPENING: &[u8] = br#""stats":""#;
const FILE_ACTIONS: [&[u8]; 2] = [br#"{"add":{"#, br#"{"remove":{"#];
const BLOCK: usize = 32;

/// The same actions, with only the end of each file's statistics. A damaged commit stays damaged.
pub fn without_statistics(mut rest: &[u8]) -> Vec<u8> {
    let (opening, mut kept) = (Finder::new(OPENING), Vec::with_capacity(rest.len() / 4));
    while let Some(at) = opening.find(rest) {
        let (before, text) = rest.split_at(at + OPENING.len());
        kept.extend_from_slice(before);
        let line = &before[memchr::memrchr(b'\n', before).map_or(0, |end| end + 1)..];
        let of_a_file = FILE_ACTIONS.iter().any(|action| line.starts_with(action));
        rest = if of_a_file { &text[plain_start(text)..] } else { text };
    }
    kept.extend_from_slice(rest);
    kept
}

/// How many bytes at the start of a string are certainly valid and inside it: whole blocks with no control character,
/// in which backslashes and quotes occur only as `\"`. Anything else is left to the parser.
fn plain_start(text: &[u8]) -> usize {
    let Some((b' '.., following)) = text.split_first().filter(|(first, _)| **first != b'"') else { return 0 };
    let blocks = text.as_chunks::<BLOCK>().0.iter().zip(following.as_chunks::<BLOCK>().0);
    let is_plain = |(block, next): &(&[u8; BLOCK], &[u8; BLOCK])| {
        // With no early exit, the compiler takes a block at a time.
        (0..BLOCK).fold(true, |plain, at| plain & (next[at] >= b' ') & ((block[at] == b'\\') == (next[at] == b'"')))
    };
    let length = BLOCK * blocks.take_while(is_plain).count();
    length - usize::from(text[..length].ends_with(b"\\"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::actions::{File, lines};
    use super::*;

    fn read(bytes: &[u8]) -> Option<String> {
        lines::<File>(bytes).collect::<Result<Vec<_>, _>>().ok().map(|actions| format!("{actions:?}"))
    }

    fn commit(actions: &[Value]) -> Vec<u8> {
        actions.iter().flat_map(|action| format!("{action}\n").into_bytes()).collect()
    }

    #[test]
    fn only_the_statistics_of_files_are_cut() {
        let stats = json!({"numRecords": 1, "minValues": vec!["text"; 100]}).to_string();
        let files = ["add", "remove"].map(|action| json!({action: {"path": "f", "stats": stats, "size": 7}}));
        let table = commit(&[json!({"metaData": {"id": "t", "configuration": {"stats": stats}}})]);

        assert!(without_statistics(&commit(&files)).len() < stats.len() / 2);
        assert_eq!(without_statistics(&table), table);
    }

    #[test]
    fn a_commit_reads_the_same_whatever_its_statistics_hold_and_wherever_it_is_damaged() {
        let (mut random, mut whole) = (fastrand::Rng::with_seed(1), 0);
        let odd = ["\\", "\\\"", "\n", "é", "\"stats\":\"", "\"}}\n{\"add\":{"];
        for _ in 0..3000 {
            let mut file = |path| {
                let piece = |_| if random.u8(..40) == 0 { odd[random.usize(..odd.len())] } else { "a\"" };
                let stats: String = (0..60).map(piece).collect();
                json!({"add": {"stats": &stats[stats.floor_char_boundary(random.usize(..120))..], "path": path}})
            };
            let mut bytes = commit(&["a", "b", "c"].map(&mut file));
            let at = random.usize(..bytes.len());
            match random.u8(..4) {
                0 => bytes.truncate(at),
                1 => bytes[at] = b"\0\n\"\\x"[random.usize(..5)],
                _ => {}
            }

            let expected = read(&bytes);

            assert_eq!(read(&without_statistics(&bytes)), expected, "{}", bytes.escape_ascii());
            whole += u32::from(expected.is_some());
        }
        assert!((1500..2500).contains(&whole), "{whole}");
    }
}
