//! Reads the objects in YAML or JSON files.

use std::path::{Path, PathBuf};

use edge_limiter_config::{Located, Problem};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{guards::Guard, notes::Notes, spec};

/// Other projects have a kind named Gateway too.
const GROUP: &str = "gateway.networking.k8s.io/";
/// Annotations that only record how an object was deployed.
const BOOKKEEPING: [&str; 2] = ["kubectl.kubernetes.io/", "meta.helm.sh/"];

#[derive(Default)]
pub(crate) struct Manifests {
    pub(crate) gateways: Vec<Object<spec::Gateway>>,
    /// In the order that settles ties: the oldest first, and then by name.
    pub(crate) routes: Vec<Object<spec::Route>>,
    pub(crate) grants: Vec<Object<spec::Grant>>,
    pub(crate) guards: Vec<Guard>,
}

pub(crate) struct Object<Spec> {
    pub(crate) kind: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) spec: Spec,
    /// Its file, kind and name.
    pub(crate) place: String,
    created: Option<String>,
}

impl Manifests {
    pub(crate) fn read(files: &[(PathBuf, String)], notes: &mut Notes) -> Result<Self, Problem> {
        let mut manifests = Self::default();
        for (file, text) in files {
            let in_file = |problem| Problem { file: Some(file.clone()), ..problem };
            let budget = serde_saphyr::budget! {
                max_nodes: 4_000_000, max_events: 8_000_000, max_documents: 100_000,
            };
            let options = serde_saphyr::options! { budget: budget };
            let documents: Vec<Located<Value>> =
                serde_saphyr::from_multiple_with_options(text, options)
                    .map_err(|error| in_file(error.into()))?;
            for document in documents.iter().filter(|document| !document.is_null()) {
                let items = document["items"].as_array().map(Vec::as_slice);
                for item in items.unwrap_or(std::slice::from_ref(&document.value)) {
                    manifests
                        .add(file, item, notes)
                        .map_err(|cause| in_file(document.problem(cause)))?;
                }
            }
        }
        manifests.routes.sort_by_cached_key(|route| {
            (
                route.created.is_none(),
                route.created.clone(),
                format!("{}/{}", route.namespace, route.name),
            )
        });
        Ok(manifests)
    }

    fn add(&mut self, file: &Path, item: &Value, notes: &mut Notes) -> Result<(), String> {
        let text = |pointer| item.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
        let (Some(version), Some(kind), Some(name)) =
            (text("/apiVersion"), text("/kind"), text("/metadata/name"))
        else {
            return Err(
                "this is no Kubernetes object; it needs apiVersion, kind and metadata.name".into(),
            );
        };
        let namespace = text("/metadata/namespace").unwrap_or_else(|| "default".to_owned());
        let place = format!("{}: {kind} {namespace}/{name}", file.display());
        let created = text("/metadata/creationTimestamp");
        let object = Object { kind, namespace, name, spec: (), place, created };
        self.guards.extend(Guard::all_in(&object, item));
        match Some(&*object.kind).filter(|_| version.starts_with(GROUP)) {
            Some("Gateway") => self.gateways.push(object.with_spec(item, notes)?),
            Some("HTTPRoute" | "GRPCRoute") => self.routes.push(object.with_spec(item, notes)?),
            Some("ReferenceGrant") => self.grants.push(object.with_spec(item, notes)?),
            _ => notes
                .add(&object.place, format!("objects of this kind ({version}) are not imported")),
        }
        Ok(())
    }
}

impl Object<()> {
    fn with_spec<Spec: DeserializeOwned>(
        self,
        item: &Value,
        notes: &mut Notes,
    ) -> Result<Object<Spec>, String> {
        let Self { kind, namespace, name, place, created, .. } = self;
        let annotations = item["metadata"]["annotations"].as_object().into_iter().flatten();
        for (key, _) in
            annotations.filter(|(key, _)| !BOOKKEEPING.iter().any(|it| key.starts_with(it)))
        {
            notes.unread(format!("{place}: metadata.annotations.{key}"));
        }
        let spec = serde_ignored::deserialize(&item["spec"], |path| {
            // A `?` stands for an optional field's value.
            notes.unread(format!("{place}: spec.{}", path.to_string().replace(".?", "")));
        });
        let spec = spec.map_err(|error| format!("the spec of {kind} {name} is wrong: {error}"))?;
        Ok(Object { kind, namespace, name, spec, place, created })
    }
}
