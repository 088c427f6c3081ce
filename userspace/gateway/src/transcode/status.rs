//! How a gRPC call ended, in the terms of HTTP and JSON.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use edge_limiter_config::JsonStyle;
use http::{HeaderMap, StatusCode};
use percent_encoding::percent_decode;
use serde_json::{Value, json};

use super::{decode::Decoder, schema::Schema, wire};

/// The name and HTTP status of each code from 1 on, as in google/rpc/code.proto.
const CODES: [(&str, u16); 16] = [
    ("cancelled", 499),
    ("unknown", 500),
    ("invalid_argument", 400),
    ("deadline_exceeded", 504),
    ("not_found", 404),
    ("already_exists", 409),
    ("permission_denied", 403),
    ("resource_exhausted", 429),
    ("failed_precondition", 400),
    ("aborted", 409),
    ("out_of_range", 400),
    ("unimplemented", 501),
    ("internal", 500),
    ("unavailable", 503),
    ("data_loss", 500),
    ("unauthenticated", 401),
];

/// Any status but OK.
pub(crate) struct Status {
    code: usize,
    message: String,
    /// A `google.rpc.Status`.
    details: Vec<u8>,
}

impl Status {
    pub(super) const UNKNOWN: usize = 2;
    pub(super) const DEADLINE_EXCEEDED: usize = 4;
    pub(super) const INTERNAL: usize = 13;
    pub(super) const UNAVAILABLE: usize = 14;

    pub(super) fn new(code: usize, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), details: Vec::new() }
    }

    /// `None` if these are not the fields that end a call.
    pub(super) fn read(fields: &HeaderMap) -> Option<Result<(), Self>> {
        let code = fields.get("grpc-status")?;
        if code == "0" {
            return Some(Ok(()));
        }
        let code = code.to_str().ok().and_then(|code| code.parse().ok());
        let field = |name| fields.get(name).map_or(&[][..], |value| value.as_bytes());
        let details = field("grpc-status-details-bin").split(|&byte| byte == b'=').next()?;
        Some(Err(Self {
            code: code.filter(|code| (1..=CODES.len()).contains(code)).unwrap_or(Self::UNKNOWN),
            message: percent_decode(field("grpc-message")).decode_utf8_lossy().into_owned(),
            details: BASE64_STANDARD_NO_PAD.decode(details).unwrap_or_default(),
        }))
    }

    pub(crate) fn name(&self) -> &'static str {
        CODES[self.code - 1].0
    }

    pub(crate) fn in_http(&self) -> StatusCode {
        CODES[self.code - 1].1.try_into().unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// In the shape of the gateway's own errors.
    pub(super) fn in_json(&self, schema: &Schema, style: JsonStyle, request_id: &str) -> Vec<u8> {
        let mut error = json!({
            "code": self.name(),
            "message": self.message,
            "grpc_status": self.code,
            "request_id": request_id,
        });
        let details: Vec<_> =
            field(&self.details, 3).into_iter().map(|any| detail(schema, style, any)).collect();
        if !details.is_empty() {
            error["details"] = details.into();
        }
        json!({"error": error}).to_string().into_bytes()
    }
}

/// A `google.protobuf.Any`. One of a type that the schema lacks stays encoded.
fn detail(schema: &Schema, style: JsonStyle, any: &[u8]) -> Value {
    let [url, bytes] = [1, 2].map(|number| field(any, number).pop().unwrap_or_default());
    let url = String::from_utf8_lossy(url);
    let decode = || {
        let (message, mut text) = (schema.position(url.rsplit('/').next()?)?, Vec::new());
        Decoder::new(schema, style, &mut text).message(&schema.messages[message], bytes).ok()?;
        serde_json::from_slice(&text).ok()
    };
    let mut detail = match decode() {
        Some(object @ Value::Object(_)) => object,
        Some(other) => json!({"value": other}),
        None => json!({"value": BASE64_STANDARD.encode(bytes)}),
    };
    detail["@type"] = url.into();
    detail
}

fn field(message: &[u8], wanted: u32) -> Vec<&[u8]> {
    let mut values = Vec::new();
    // Damaged details must not hide the status that they came with.
    drop(wire::each_field(message, |number, raw| {
        values.extend((number == wanted).then_some(raw.bytes));
    }));
    values
}
