//! The scanner against `serde_json`.

use edge_limiter_fuzz::*;
use serde_json::Value;

use super::*;
use crate::json::fuzz::document;

/// Into the names that [`document`] uses.
const POINTER: &str = "(/(a|é|~1|\"|0|1)){1,2}";

fn metered(kind: &str, pointer: &str, body: &[u8], piece_size: usize) -> Option<u64> {
    let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, kind.parse().unwrap())]);
    let mut meter = Meter::in_body(&[pointer.to_owned()], &headers);
    for piece in body.chunks(piece_size) {
        meter.read(&Frame::data(Bytes::copy_from_slice(piece)));
    }
    meter.amount()
}

fn latest(pointer: &str, documents: &[String]) -> Option<u64> {
    documents.iter().rev().find_map(|text| {
        let number = serde_json::from_str::<Value>(text).unwrap().pointer(pointer)?.as_f64()?;
        (number >= 0.0).then_some(number.ceil() as u64)
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_latest_number_at_a_pointer_is_found(
        pointer in POINTER,
        documents in prop::collection::vec(document(), 1..4),
        start in "\u{feff}?",
        end in "\n|\r\n|\r",
        piece_size in 1..40_usize,
    ) {
        let event = |text: &String| format!("data: {}{end}{end}", text.replace('\n', &format!("{end}data:")));
        let events: String = documents.iter().map(event).collect();
        for (kind, body) in [("application/json", documents.join("\n")), ("text/event-stream", events)] {
            let body = format!("{start}{body}");
            let found = metered(kind, &pointer, body.as_bytes(), piece_size);
            prop_assert_eq!(found, latest(&pointer, &documents), "{:?}", body);
        }
    }

    #[test]
    fn a_damaged_event_does_not_hide_the_next(pointer in POINTER, bytes in damaged(document())) {
        prop_assert!(metered("application/json", &pointer, &bytes, 7) <= Some(MAX_COUNT));
        let body = [b"data: ", &bytes[..], b"\n\ndata: {\"a\": 7}\n\n"].concat();
        prop_assert_eq!(metered("text/event-stream", "/a", &body, 7), Some(7));
    }
}
