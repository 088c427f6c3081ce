//! JSON Schemas of the values that are written as text.

/// Describes types that are written as text, each with examples.
#[macro_export]
macro_rules! text_schemas {
    ($($type:ty: $examples:tt),+ $(,)?) => {$(
        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "examples": $examples})
            }
        }
    )+};
}

text_schemas! {
    crate::Moment: ["2027-01-17T12:34:56Z"],
    crate::Micros: ["250ms", "10s", "15min", "48h", "7d"],
    crate::Mode: ["report", "warn", "enforce"],
    crate::Zone: ["UTC", "Asia/Tokyo"],
    crate::Source: ["192.0.2.7", "2001:db8::/64"],
    crate::Capped<crate::Rate>: ["60/min", "5/15min", "unlimited"],
    crate::Capped<crate::Quota>: ["5000/day", "100000/month", "unlimited"],
    crate::Capped<u32>: ["2", "unlimited"],
    crate::Rate: ["60/min", "5/15min"],
    crate::Key: ["user", "org", "api_key", "ip", "route", "global", "header:NAME", "body:FIELD"],
}
