//! The gRPC methods that a configuration's routes and parts call, resolved when it is loaded.

use std::{collections::HashMap, sync::Arc};

use edge_limiter_config::{Config, JsonStyle, Mapping, PartSource, Problem, Route};

use super::{Bindings, OwnMapping, compile::compile, schema::Schema};

#[derive(Default)]
pub(crate) struct Services {
    routes: HashMap<String, Arc<Bindings>>,
    /// By the names of the route and the part.
    parts: HashMap<(String, String), Arc<OwnMapping>>,
}

type Schemas<'a> = HashMap<&'a str, Arc<Schema>>;

/// Compiles a configuration's `protos` and checks its routes against them, if all are at hand.
pub fn check_protos(config: &Config) -> Result<(), Problem> {
    let mut files =
        config.upstreams.values().flat_map(|it| it.protos.iter().chain(&it.proto_paths));
    if files.any(|file| !file.exists()) {
        return Ok(());
    }
    Services::load(config).map(drop).map_err(|problem| config.locate(problem))
}

impl Services {
    pub(crate) fn load(config: &Config) -> Result<Self, Problem> {
        let mut schemas = Schemas::new();
        for (name, upstream) in config.upstreams.iter().filter(|(_, it)| !it.protos.is_empty()) {
            schemas.insert(name, Schema::new(compile(upstream)?).into());
        }
        let mut services = Self::default();
        for (name, route) in &config.routes {
            let bindings = bindings(route, &schemas)
                .map_err(|cause| name.problem(format!("route `{name}`: {cause}")))?;
            services.routes.extend(bindings.map(|bindings| (name.to_string(), bindings.into())));
            for (part, settings) in route.aggregate.iter().flat_map(|parts| &parts.0) {
                let PartSource::Grpc(call) = &settings.source else { continue };
                let mapping = schema(&schemas, &settings.upstream)
                    .and_then(|schema| OwnMapping::new(schema, call, JsonStyle::default()))
                    .and_then(|mapping| match mapping.method.is_stream {
                        true => Err("its method streams, and a part is one value".to_owned()),
                        false => Ok(mapping),
                    })
                    .map_err(|cause| part.problem(format!("part `{part}`: {cause}")))?;
                services.parts.insert((name.to_string(), part.to_string()), mapping.into());
            }
        }
        Ok(services)
    }

    pub(crate) fn of_route(&self, route: &str) -> Option<Arc<Bindings>> {
        self.routes.get(route).cloned()
    }

    pub(crate) fn of_part(&self, route: &str, part: &str) -> Option<Arc<OwnMapping>> {
        self.parts.get(&(route.to_owned(), part.to_owned())).cloned()
    }
}

/// A split follows the `protos` of its first upstream.
fn bindings(route: &Route, schemas: &Schemas) -> Result<Option<Bindings>, String> {
    let first = route.upstream.as_ref().and_then(|split| split.0.first());
    let Some((grpc, (upstream, _))) = route.grpc.as_ref().zip(first) else { return Ok(None) };
    let schema = schema(schemas, upstream)?;
    Ok(Some(match &grpc.mapping {
        Mapping::Annotations(services) => Bindings::annotated(schema, services, grpc.style)?,
        Mapping::Own(call) => {
            let call = call.with_parameters_of(&route.matches.path);
            Bindings::Own(OwnMapping::new(schema, &call, grpc.style)?)
        }
    }))
}

fn schema<'a>(schemas: &'a Schemas, upstream: &str) -> Result<&'a Arc<Schema>, String> {
    let schema = schemas.get(upstream);
    schema.ok_or_else(|| format!("upstream `{upstream}` has no `protos`; list its .proto files"))
}
