//! The API's description, made from the commands' own types.

use edge_limiter_control::Command;
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use crate::{Failure, path};

pub(crate) struct Description {
    schemas: SchemaGenerator,
    paths: Map<String, Value>,
}

impl Description {
    pub(crate) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { schemas: settings.into_generator(), paths: Map::new() }
    }

    pub(crate) fn add<C: Command>(&mut self) {
        let summary = C::json_schema(&mut self.schemas).remove("description");
        let operation = json!({
            "operationId": C::NAME.replace('/', "_"),
            "summary": summary,
            "tags": [if C::ONLY_READS { "read" } else { "change" }],
            "requestBody": {"content": self.content::<C>()},
            "responses": {
                "200": {"description": "Done.", "content": self.content::<C::Reply>()},
                "default": {"description": "What went wrong, and the remedy.", "content": self.content::<Failure>()},
            },
        });
        self.paths.insert(path::<C>(), json!({"post": operation}));
    }

    pub(crate) fn finish(mut self) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": {"title": "edge-limiter admin API", "version": env!("CARGO_PKG_VERSION")},
            "tags": [
                {"name": "read", "description": "Takes either token."},
                {"name": "change", "description": "Needs `admin.token`, and is recorded in the audit log."},
            ],
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
                "schemas": self.schemas.take_definitions(true),
            },
        })
    }

    fn content<T: JsonSchema>(&mut self) -> Value {
        json!({"application/json": {"schema": self.schemas.subschema_for::<T>()}})
    }
}
