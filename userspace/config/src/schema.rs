//! The configuration's JSON Schema, for editors. It knows keys and shapes, and leaves sense to `check`.

use std::borrow::Cow;

use edge_limiter_limits::Numbers;
use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema,
    transform::RecursiveTransform,
};
use serde_json::{Value, json};

use crate::{
    Located, Secret,
    document::Document,
    plan::PlanFields,
    shapes::{ListOr, Switch, WordOr},
};

/// A value that is parsed from its text.
pub(crate) struct Word;

pub fn schema() -> Value {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(loosen));
    let mut schema = settings.into_generator().into_root_schema_for::<Document>();
    schema.insert("title".into(), "edge-limiter".into());
    let mut schema = Value::from(schema);
    // schemars knows nothing of serde's aliases.
    let keys = &mut schema["definitions"]["Match"]["properties"];
    for (alias, key) in [("host", "hosts"), ("method", "methods")] {
        keys[alias] = keys[key].clone();
    }
    schema
}

/// YAML's numbers are read as text where text is wanted, and most lists of one need no brackets.
fn loosen(schema: &mut Schema) {
    let Some(kind) = schema.get("type") else { return };
    let mut kinds = kind.as_array().cloned().unwrap_or_else(|| vec![kind.clone()]);
    if kinds.contains(&json!("array")) {
        kinds.push("string".into());
    }
    if kinds.contains(&json!("string")) && !kinds.contains(&json!("number")) {
        kinds.push("number".into());
        schema.insert("type".into(), kinds.into());
    }
}

/// Describes a type in place, wherever it is used.
macro_rules! shapes {
    ($($type:ident $(<$($parameter:ident),+>)? => |$generator:pat_param| $schema:expr;)+) => {$(
        impl$(<$($parameter: JsonSchema),+>)? JsonSchema for $type$(<$($parameter),+>)? {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    )+};
}

shapes! {
    Word => |_| json_schema!({"type": "string"});
    Secret => |_| json_schema!({"type": "string", "examples": ["${NAME}"]});
    Located<T> => |all| all.subschema_for::<T>();
    WordOr<W, T> => |all| json_schema!({"anyOf": [all.subschema_for::<W>(), all.subschema_for::<T>()]});
    ListOr<E, T> => |all| json_schema!({"anyOf": [all.subschema_for::<Vec<E>>(), all.subschema_for::<T>()]});
    Switch<T> => |all| json_schema!({"anyOf": [{"enum": ["on", "off", true, false]}, all.subschema_for::<T>()]});
    PlanFields => |all| json_schema!({
        "type": ["object", "null"],
        "properties": {"advice": {"type": "string"}, "link": {"type": "string"}},
        "additionalProperties": all.subschema_for::<Numbers>(),
    });
}
