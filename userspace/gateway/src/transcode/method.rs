//! One gRPC method: its request made from text and JSON, and its reply read as JSON.

use std::{borrow::Cow, rc::Rc, sync::Arc};

use bytes::{Buf, Bytes};
use edge_limiter_config::JsonStyle;
use edge_limiter_limits::Micros;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri, header};
use prost_reflect::MethodDescriptor;

use super::{
    Status,
    decode::Decoder,
    encode::Encoder,
    schema::{FieldPath, Message, Schema},
    wire,
};
use crate::{
    json,
    refusal::{Code, Refusal},
    upstream::{self, BodyError, Download, Failure, Manner, Upload, Upstream},
    worker::Worker,
};

/// A flag for compression and a length come before each message.
pub(super) const PREFIX: usize = 5;
pub(super) const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
const LONGEST_COMPLAINT: usize = 400;

pub(crate) struct Method {
    pub(super) schema: Arc<Schema>,
    pub(super) style: JsonStyle,
    pub(super) is_stream: bool,
    /// The fields that the path sets.
    pub(super) bound: Vec<FieldPath>,
    /// Those of them that the client's values would be merged into, by their numbers.
    pub(super) reserved: Vec<Vec<u32>>,
    pub(super) body: BodyRule,
    pub(super) response_body: Option<usize>,
    uri: Uri,
    input: usize,
    output: usize,
}

#[derive(Clone, Copy)]
pub(super) enum BodyRule {
    None,
    Whole,
    Field(usize),
}

/// Where a call goes, and for how long.
pub(crate) struct Line<'a> {
    pub(crate) worker: &'a Rc<Worker>,
    pub(crate) upstream: &'a Arc<Upstream>,
    pub(crate) manner: Manner,
    pub(crate) deadline: Option<Micros>,
}

/// A unary call's metadata, and its JSON or its error.
pub(crate) type Answer = (HeaderMap, Result<Bytes, Status>);

impl Method {
    pub(super) fn new(
        schema: &Arc<Schema>,
        descriptor: &MethodDescriptor,
        style: JsonStyle,
    ) -> Option<Self> {
        let path = format!("/{}/{}", descriptor.parent_service().full_name(), descriptor.name());
        Some(Self {
            schema: schema.clone(),
            style,
            is_stream: descriptor.is_server_streaming(),
            bound: Vec::new(),
            reserved: Vec::new(),
            body: BodyRule::None,
            response_body: None,
            uri: path.parse().ok()?,
            input: schema.position(descriptor.input().full_name())?,
            output: schema.position(descriptor.output().full_name())?,
        })
    }

    pub(super) fn input(&self) -> &Message {
        &self.schema.messages[self.input]
    }

    pub(super) fn output(&self) -> &Message {
        &self.schema.messages[self.output]
    }

    pub(super) fn encoder(&self) -> Encoder<'_> {
        Encoder { schema: &self.schema, ignores_unknown: self.style.ignore_unknown }
    }

    /// `bound` has a value for each bound field. These come last, so that nothing overrides them.
    pub(crate) fn request<'a>(
        &self,
        query: impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)>,
        body: &[u8],
        bound: &[Cow<'_, [u8]>],
    ) -> Result<Bytes, Refusal> {
        let (encoder, input) = (self.encoder(), self.input());
        let mut out = Vec::with_capacity(body.len() + 128);
        out.extend([0; PREFIX]);
        for (name, value) in query {
            let written = match self.schema.path(input, &name) {
                Err(_) if self.style.ignore_unknown => continue,
                Err(missing) => Err(missing.to_string()),
                Ok(path) => {
                    encoder.text(&mut out, input, &path, &value).map_err(|it| it.to_string())
                }
            };
            written.map_err(|cause| misfit("query", &cause))?;
        }
        self.write_body(&mut out, body)?;
        for numbers in &self.reserved {
            let sent = out.split_off(PREFIX);
            wire::copy_without(&mut out, &sent, numbers).map_err(|cause| misfit("body", &cause))?;
        }
        for (path, value) in self.bound.iter().zip(bound) {
            let text = str::from_utf8(value).map_err(|_| misfit("path", &"it is not UTF-8"))?;
            encoder.text(&mut out, input, path, text).map_err(|cause| misfit("path", &cause))?;
        }
        let length = u32::try_from(out.len() - PREFIX).map_err(|cause| misfit("body", &cause))?;
        out[1..PREFIX].copy_from_slice(&length.to_be_bytes());
        Ok(out.into())
    }

    fn write_body(&self, out: &mut Vec<u8>, body: &[u8]) -> Result<(), Refusal> {
        if body.trim_ascii().is_empty() {
            return Ok(());
        }
        let text = json::checked(body)
            .map_err(|flaw| Code::BadRequest.because(format!("The request's body {flaw}.")))?;
        let field = match self.body {
            BodyRule::None if text == "{}" => return Ok(()),
            BodyRule::None => return Err(misfit("body", &"this path takes none")),
            BodyRule::Whole => None,
            BodyRule::Field(position) => Some(position),
        };
        self.encoder().json(out, self.input(), field, text).map_err(|cause| misfit("body", &cause))
    }

    pub(super) async fn start(
        &self,
        line: &Line<'_>,
        mut headers: HeaderMap,
        message: Bytes,
    ) -> Result<Response<Download>, Failure> {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
        headers.extend(line.deadline.and_then(timeout_header).map(|value| (TIMEOUT, value)));
        let mut request = Request::new(Upload::Whole(message));
        (*request.method_mut(), *request.uri_mut()) = (http::Method::POST, self.uri.clone());
        *request.headers_mut() = headers;
        let manner = Manner { is_grpc: true, ..line.manner };
        let response = upstream::call(line.worker, line.upstream, request, manner).await?;
        let kind = response.headers().get(header::CONTENT_TYPE).map(HeaderValue::as_bytes);
        if response.status() != StatusCode::OK
            || !kind.is_some_and(|it| it.starts_with(b"application/grpc"))
        {
            let status = response.status().as_u16();
            return Err(unreadable(&format!("it has status {status} and is not gRPC")));
        }
        Ok(response)
    }

    pub(crate) async fn unary(
        &self,
        line: &Line<'_>,
        headers: HeaderMap,
        message: Bytes,
    ) -> Result<Answer, Failure> {
        let (head, body) = self.start(line, headers, message).await?.into_parts();
        let (mut metadata, (body, trailers)) =
            (head.headers, body.read_whole().await.map_err(Failure::sent)?);
        let status = Status::read(&trailers).or_else(|| Status::read(&metadata));
        metadata.extend(
            trailers
                .iter()
                .filter(|(name, _)| !name.as_str().starts_with("grpc-"))
                .map(|(name, value)| (name.clone(), value.clone())),
        );
        if let Err(status) = status.ok_or_else(|| unreadable(&"it has no grpc-status"))? {
            return Ok((metadata, Err(status)));
        }
        if message_end(&body) != Some(body.len()) {
            return Err(unreadable(&"it is not one message"));
        }
        let mut out = Vec::with_capacity(2 * body.len() + 64);
        self.write_reply(&mut out, &body).map_err(|cause| unreadable(&cause))?;
        Ok((metadata, Ok(out.into())))
    }

    /// `framed` is one message with its prefix.
    pub(super) fn write_reply(&self, out: &mut Vec<u8>, framed: &[u8]) -> Result<(), BodyError> {
        let [0, _, _, _, _, bytes @ ..] = framed else { return Err("it is compressed".into()) };
        let mut decoder = Decoder::new(&self.schema, self.style, out);
        match self.response_body {
            None => decoder.message(self.output(), bytes),
            Some(position) => decoder.field_of(self.output(), position, bytes),
        }
    }
}

/// Where the first message will end, once its prefix has come.
pub(super) fn message_end(received: &[u8]) -> Option<usize> {
    Some(PREFIX + received.get(1..PREFIX)?.get_u32() as usize)
}

/// At most eight digits and a unit.
fn timeout_header(span: Micros) -> Option<HeaderValue> {
    let units =
        [(1000, 'm'), (Micros::MINUTE.0, 'M')].map(|(each, unit)| (span.0.div_ceil(each), unit));
    let (count, unit) = units.into_iter().find(|(count, _)| *count < 100_000_000)?;
    format!("{count}{unit}").try_into().ok()
}

fn misfit(place: &str, cause: &impl ToString) -> Refusal {
    let cause: String = cause.to_string().chars().take(LONGEST_COMPLAINT).collect();
    let stop = if cause.ends_with('?') { "" } else { "." };
    Code::BadRequest.because(format!("The request's {place} does not fit: {cause}{stop}"))
}

fn unreadable(cause: &impl std::fmt::Display) -> Failure {
    Failure::sent(
        Code::UpstreamFailed.because(format!("The service's reply cannot be read: {cause}.")),
    )
}
