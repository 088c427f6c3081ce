//! Replies written from known bodies, in each framing.

use edge_limiter_fuzz::*;

use super::tests::read;

/// A reply, and what [`read`] should make of it.
fn reply() -> impl Strategy<Value = (String, String)> {
    let interim = "(HTTP/1\\.1 10[03] Wait\r\n\r\n){0,2}";
    let fields = "(X-[a-c]{1,3}:[ -~]{0,12}\r\n){0,3}";
    // Bodies that look like framing.
    let chunks = prop::collection::vec("([0a; ]|\r\n|HTTP/1\\.1 200 OK){1,9}", 0..4);
    let parts = (interim, 205..304_u16, fields, chunks, "(;a(=\"b\")?)?", 0..4);
    parts.prop_map(|(interim, status, fields, chunks, extension, framing)| {
        let body = chunks.concat();
        let chunk = |data: &String| format!("{:X}{extension}\r\n{data}\r\n", data.len());
        let chunks: String = chunks.iter().map(chunk).collect();
        let chunked = format!("Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\n");
        let (rest, end) = match framing {
            0 => (format!("content-length: {}\r\n\r\n{body}", body.len()), "|reused"),
            1 => (format!("{chunked}\r\n"), "|reused"),
            2 => (format!("{chunked}Sum: 1\r\n\r\n"), "{\"sum\": \"1\"}|reused"),
            _ => (format!("\r\n{body}"), "|closed"),
        };
        let expected = format!("{status} {}{end}", body.as_bytes().escape_ascii());
        (format!("{interim}HTTP/1.1 {status} Fine\r\n{fields}{rest}"), expected)
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_connection_is_used_again_only_after_just_one_whole_reply(
        (text, expected) in reply(),
        piece_size in 1..200_usize,
        cut: prop::sample::Index,
    ) {
        prop_assert_eq!(read(text.as_bytes(), piece_size).ok(), Some(expected));
        for wrong in [&text[..cut.index(text.len())], &format!("{text}H")] {
            prop_assert!(read(wrong.as_bytes(), piece_size).unwrap().ends_with("|closed"));
        }
    }

    #[test]
    fn a_damaged_reply_reads_the_same_however_it_is_split(
        bytes in damaged(reply().prop_map(|(text, _)| text)),
        piece_size in 1..20_usize,
    ) {
        prop_assert_eq!(read(&bytes, piece_size).ok(), read(&bytes, usize::MAX).ok());
    }
}
