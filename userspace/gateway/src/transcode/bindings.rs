//! Which method a request calls: by `google.api.http` annotations, or by a route's own mapping.

use std::{borrow::Cow, sync::Arc};

use edge_limiter_config::{GrpcCall, JsonStyle, PathPattern, Template};
use edge_limiter_limits::text::suggest;
use percent_encoding::percent_decode_str;
use prost_reflect::{DynamicMessage, MethodDescriptor, ServiceDescriptor, Value};

use super::{Method, method::BodyRule, schema::Schema, template::PathTemplate};
use crate::{
    refusal::{Code, Refusal},
    routing,
};

pub(crate) enum Bindings {
    /// In the order in which to try them.
    Annotated(Vec<Annotated>),
    Own(OwnMapping),
}

pub(crate) struct Annotated {
    /// An HTTP method, or `*`.
    verb: String,
    template: PathTemplate,
    method: Arc<Method>,
}

pub(crate) struct OwnMapping {
    pub(crate) method: Arc<Method>,
    /// One for each of the method's bound fields.
    values: Vec<Template>,
}

/// The text of each bound field.
pub(super) type Bound<'a> = Vec<Cow<'a, [u8]>>;

impl Bindings {
    pub(super) fn annotated(
        schema: &Arc<Schema>,
        services: &[String],
        style: JsonStyle,
    ) -> Result<Self, String> {
        let services: Vec<_> = match services {
            [] => schema.pool.services().collect(),
            named => named.iter().map(|name| service(schema, name)).collect::<Result<_, _>>()?,
        };
        let mut bindings = Vec::new();
        for method in services.iter().flat_map(ServiceDescriptor::methods) {
            for rule in rules(&method) {
                let binding = Annotated::new(schema, &method, &rule, style);
                let name = method.full_name().to_owned();
                bindings.push((binding.map_err(|cause| format!("{name}: {cause}"))?, name));
            }
        }
        // `*` takes any request and GET takes HEAD too, so each gives way to a narrower binding.
        let rank = |Annotated { template, verb, .. }: &Annotated| {
            (template.precedence(), verb == "*", verb == "GET", verb.clone())
        };
        bindings.sort_by_cached_key(|(binding, _)| rank(binding));
        if let Some([(_, one), (_, other)]) =
            bindings.array_windows().find(|[one, other]| rank(&one.0) == rank(&other.0))
        {
            return Err(format!(
                "{one} and {other} take the same requests; choose with `services`"
            ));
        }
        if bindings.is_empty() {
            return Err("no method has a google.api.http option; name a `method`".to_owned());
        }
        Ok(Self::Annotated(bindings.into_iter().map(|(binding, _)| binding).collect()))
    }

    /// `matched` is the path that the route matched, and `path` the same after any rewrite.
    pub(super) fn find<'a>(
        &self,
        verb: &http::Method,
        pattern: &PathPattern,
        matched: &str,
        path: &'a str,
    ) -> Result<(&Arc<Method>, Bound<'a>), Refusal> {
        let bindings = match self {
            Self::Own(own) => return Ok((&own.method, own.bound(pattern, matched)?)),
            Self::Annotated(bindings) => bindings,
        };
        let takes = |own: &str| own == verb || own == "*" || own == "GET" && verb == "HEAD";
        (bindings.iter().filter(|binding| takes(&binding.verb)))
            .find_map(|binding| Some((&binding.method, binding.template.capture(path)?)))
            .ok_or_else(|| Code::NotFound.because("The service has no method for this request."))
    }
}

impl Annotated {
    fn new(
        schema: &Arc<Schema>,
        descriptor: &MethodDescriptor,
        rule: &DynamicMessage,
        style: JsonStyle,
    ) -> Result<Self, String> {
        let custom = rule.get_field_by_name("custom");
        let custom = custom.as_deref().and_then(Value::as_message);
        let (verb, path) = ["get", "put", "post", "delete", "patch"]
            .into_iter()
            .find_map(|verb| Some((verb.to_owned(), text(rule, verb)?)))
            .or_else(|| text(custom?, "kind").zip(text(custom?, "path")))
            .ok_or("its google.api.http option has no path")?;
        let template = PathTemplate::parse(&path).ok_or(format!("{path:?} is no path template"))?;
        let [body, response_body] = ["body", "response_body"].map(|name| text(rule, name));
        let rule = Rule { body: body.as_deref(), response_body: response_body.as_deref(), style };
        let method = rule.apply(schema, descriptor, template.fields())?;
        Ok(Self { verb: verb.to_ascii_uppercase(), template, method: method.into() })
    }
}

impl OwnMapping {
    pub(super) fn new(
        schema: &Arc<Schema>,
        call: &GrpcCall,
        style: JsonStyle,
    ) -> Result<Self, String> {
        let (service, name) = (service(schema, &call.method.service)?, &call.method.name);
        let methods: Vec<_> = service.methods().collect();
        let descriptor = methods.iter().find(|method| method.name() == name).ok_or_else(|| {
            let advice = suggest(name, methods.iter().map(MethodDescriptor::name));
            format!("{} has no method `{name}`; {advice}", service.name())
        })?;
        let body = Some(call.body.as_deref().unwrap_or("*"));
        let rule = Rule { body, response_body: call.response_body.as_deref(), style };
        let method = rule.apply(schema, descriptor, call.request.keys().map(String::as_str))?;
        let values: Vec<_> = call.request.values().cloned().collect();
        for (path, value) in method.bound.iter().zip(&values) {
            let Some(text) = value.literal() else { continue };
            let tried = method.encoder().text(&mut Vec::new(), method.input(), path, text);
            tried.map_err(|cause| cause.to_string())?;
        }
        Ok(Self { method: method.into(), values })
    }

    pub(crate) fn bound(
        &self,
        pattern: &PathPattern,
        path: &str,
    ) -> Result<Bound<'static>, Refusal> {
        if percent_decode_str(path).decode_utf8().is_err() {
            return Err(Code::BadRequest.because("The request's path is not UTF-8."));
        }
        let write = |name: &str, text: &mut String| {
            let sent = routing::parameter(pattern, name, path).unwrap_or_default();
            text.push_str(&percent_decode_str(sent).decode_utf8_lossy());
        };
        Ok(self.values.iter().map(|value| value.fill(write).into_bytes().into()).collect())
    }
}

/// What an annotation and a route's own mapping both say.
struct Rule<'a> {
    body: Option<&'a str>,
    response_body: Option<&'a str>,
    style: JsonStyle,
}

impl Rule<'_> {
    fn apply<'a>(
        &self,
        schema: &Arc<Schema>,
        descriptor: &MethodDescriptor,
        bound: impl Iterator<Item = &'a str>,
    ) -> Result<Method, String> {
        let mut method =
            Method::new(schema, descriptor, self.style).ok_or("its name is invalid")?;
        let bound = bound.map(|field| schema.path(method.input(), field).map_err(String::from));
        method.bound = bound.collect::<Result<_, _>>()?;
        let merging = |path: &Vec<_>| schema.merging_field(method.input(), path);
        method.reserved = method.bound.iter().filter_map(merging).collect();
        method.body = match self.body {
            None => BodyRule::None,
            Some("*") => BodyRule::Whole,
            Some(field) => BodyRule::Field(method.input().position(field)?),
        };
        if let Some(field) = self.response_body.filter(|&field| field != "*") {
            method.response_body = Some(method.output().position(field)?);
        }
        Ok(method)
    }
}

fn service(schema: &Schema, name: &str) -> Result<ServiceDescriptor, String> {
    schema.pool.get_service_by_name(name).ok_or_else(|| {
        let known: Vec<_> = schema.pool.services().collect();
        let advice = suggest(name, known.iter().map(ServiceDescriptor::full_name));
        format!("its upstream's `protos` have no service `{name}`; {advice}")
    })
}

/// A method's `HttpRule`, and the additional ones within that.
fn rules(method: &MethodDescriptor) -> Vec<DynamicMessage> {
    let (options, http) =
        (method.options(), method.parent_pool().get_extension_by_name("google.api.http"));
    let rule =
        http.filter(|http| options.has_extension(http)).map(|http| options.get_extension(&http));
    let Some(rule) = rule.as_deref().and_then(Value::as_message) else { return Vec::new() };
    let more = rule.get_field_by_name("additional_bindings");
    let more = more.as_deref().and_then(Value::as_list).unwrap_or_default();
    [rule].into_iter().chain(more.iter().filter_map(Value::as_message)).cloned().collect()
}

fn text(message: &DynamicMessage, field: &str) -> Option<String> {
    message.get_field_by_name(field)?.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}
