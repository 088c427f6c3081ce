//! Holds the direct converters to `prost_reflect`, which goes through a message in memory.

use edge_limiter_config::JsonStyle;
use prost_reflect::{DynamicMessage, SerializeOptions, prost::Message as _};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};
use serde_json::{Value, json};

use super::{decode::Decoder, encode::Encoder, schema::Schema, wire};

const PROTO: &str = r#"
    syntax = "proto3";
    import "google/protobuf/any.proto";
    import "google/protobuf/struct.proto";
    import "google/protobuf/timestamp.proto";
    import "google/protobuf/wrappers.proto";
    enum Colour { NONE = 0; RED = 1; BELOW = -1; }
    message All {
      int32 a_int32 = 1; int64 a_int64 = 2; uint32 a_uint32 = 3; uint64 a_uint64 = 4;
      sint32 a_sint32 = 5; sint64 a_sint64 = 6; fixed32 a_fixed32 = 7; fixed64 a_fixed64 = 8;
      sfixed32 a_sfixed32 = 9; sfixed64 a_sfixed64 = 10; float a_float = 11; double a_double = 12;
      bool a_bool = 13; string a_string = 14 [json_name = "text"]; bytes a_bytes = 15;
      Colour a_enum = 16; All child = 17; optional int32 maybe = 536870911;
      repeated sint64 packed = 19; repeated float loose = 20 [packed = false];
      repeated string texts = 21; repeated All children = 22; repeated Colour colours = 23;
      map<string, All> by_name = 24; map<int64, Colour> by_long = 25; map<bool, bytes> by_flag = 26;
      map<uint32, string> by_number = 27;
      oneof choice { string word = 28; int32 count = 29; google.protobuf.NullValue nothing = 30; }
      google.protobuf.Timestamp at = 31; google.protobuf.Value any_json = 32;
      google.protobuf.Int64Value boxed = 33; google.protobuf.Any anything = 34;
    }"#;

struct Source;

impl FileResolver for Source {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        File::from_source(name, PROTO)
    }
}

fn schema() -> (Schema, usize) {
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    resolver.add(Source);
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    let schema = Schema::new(compiler.open_file("all.proto").unwrap().descriptor_pool());
    let all = schema.position("All").unwrap();
    (schema, all)
}

fn encode(schema: &Schema, all: usize, json: &str) -> serde_json::Result<Vec<u8>> {
    let (encoder, mut out) = (Encoder { schema, ignores_unknown: false }, Vec::new());
    encoder.json(&mut out, &schema.messages[all], None, json).map(|()| out)
}

fn decode(schema: &Schema, all: usize, style: JsonStyle, wire: &[u8]) -> Option<Value> {
    let mut out = Vec::new();
    Decoder::new(schema, style, &mut out).message(&schema.messages[all], wire).ok()?;
    Some(serde_json::from_slice(&out).unwrap())
}

fn reference(message: &DynamicMessage, style: JsonStyle) -> Value {
    let options = SerializeOptions::new()
        .use_proto_field_name(style.proto_names)
        .skip_default_fields(!style.print_defaults);
    let mut out = Vec::new();
    message.serialize_with_options(&mut serde_json::Serializer::new(&mut out), &options).unwrap();
    serde_json::from_slice(&out).unwrap()
}

fn random_message(random: &mut fastrand::Rng, depth: u32) -> Value {
    let mut child = || if depth == 0 { json!({}) } else { random_message(random, depth - 1) };
    let choices = json!({
        "aInt32": [0, -1, i32::MIN, "7", null], "a_int64": [0, i64::MIN, "9007199254740993"],
        "aUint32": [u32::MAX, 128], "aUint64": [u64::MAX, "18446744073709551615"],
        "aSint32": [i32::MIN, i32::MAX], "aSint64": [i64::MIN, i64::MAX, -1],
        "aFixed32": [u32::MAX], "aFixed64": [u64::MAX], "aSfixed32": [-2], "aSfixed64": [-2],
        "aFloat": [0.1, 3, "Infinity", "NaN", 0], "aDouble": [0.1, 2.225073858507201e-308, "-Infinity", "1.5"],
        "aBool": [true, false], "text": ["", "\"é\n\u{0}", "x".repeat(20_000)],
        "aBytes": ["", "+/8=", "-_8"], "aEnum": ["RED", "BELOW", 0, 7], "child": [child(), null],
        "maybe": [0, 5], "packed": [[], [0], vec![-70_000; 60]], "loose": [[0.0, 1.5]],
        "texts": [[], ["", "a"]], "children": [[{}, child()]], "colours": [["RED", 0, 9]],
        "byName": [{"": child(), "a\"": {}}], "byLong": [{"-5": "RED", "0": "NONE"}],
        "byFlag": [{"true": "AA==", "false": ""}], "byNumber": [{}, {"7": "a"}],
        "at": ["2027-01-04T12:00:00.5+03:00"], "anyJson": [null, {"a": [1.5, null, "b"]}],
        "boxed": [0, "12"], "anything": [{"@type": "type.googleapis.com/All", "aInt32": 1}],
    });
    let mut members: Vec<_> = choices.as_object().unwrap().iter().collect();
    members.retain(|_| random.u8(..3) == 0);
    let mut message: Value = (members.into_iter())
        .map(|(name, values)| (name, random.choice(values.as_array().unwrap()).unwrap().clone()))
        .collect();
    let (name, value) = random
        .choice([("word", json!("")), ("count", json!(0)), ("nothing", json!(null))])
        .unwrap();
    message[name] = value;
    message
}

#[test]
fn both_directions_agree_with_prost_reflect() {
    let ((schema, all), mut random) = (schema(), fastrand::Rng::with_seed(11));
    let descriptor = &schema.messages[all].descriptor;
    let mut earlier = Vec::new();
    for _ in 0..300 {
        let (proto_names, print_defaults) = (random.bool(), random.bool());
        let style = JsonStyle { proto_names, print_defaults, ignore_unknown: false };
        let json = random_message(&mut random, 2);
        let expected = DynamicMessage::deserialize(descriptor.clone(), &json).unwrap();
        let wire = encode(&schema, all, &json.to_string()).unwrap();
        let sent = DynamicMessage::decode(descriptor.clone(), &wire[..]).unwrap();
        assert_eq!(reference(&sent, style), reference(&expected, style), "{json}");

        // Two messages in a row have fields out of order, repeated and in pieces.
        for wire in [expected.encode_to_vec(), [&earlier[..], &wire].concat()] {
            let expected = DynamicMessage::decode(descriptor.clone(), &wire[..]).unwrap();
            assert_eq!(decode(&schema, all, style, &wire), Some(reference(&expected, style)));
        }
        // Damage gives an error or valid JSON, and never a panic.
        let mut damaged = wire.clone();
        damaged[random.usize(..wire.len())] = random.u8(..);
        decode(&schema, all, style, &damaged);
        earlier = wire;
    }
}

#[test]
fn a_value_that_does_not_fit_is_refused() {
    let (schema, all) = schema();
    for (json, complaint) in [
        (r#"{"aInt32": 2147483648}"#, "int32 for `a_int32`"),
        (r#"{"aUint64": -1}"#, "uint64"),
        (r#"{"aUint64": 18446744073709551616}"#, "uint64"),
        (r#"{"aInt64": 9007199254740993.0}"#, "int64"),
        (r#"{"aInt64": 1.5}"#, "int64"),
        (r#"{"aInt64": ""}"#, "int64"),
        (r#"{"aFloat": 1e39}"#, "float"),
        (r#"{"aDouble": "inf"}"#, "double"),
        (r#"{"aBool": "true"}"#, "bool"),
        (r#"{"aBool": 1}"#, "bool"),
        (r#"{"text": 1}"#, "string"),
        (r#"{"aBytes": "*"}"#, "base64"),
        (r#"{"aEnum": "BLUE"}"#, "Colour"),
        (r#"{"texts": "a"}"#, "an array for `texts`"),
        (r#"{"texts": [null]}"#, "string"),
        (r#"{"byLong": {"a": 1}}"#, "int64"),
        (r#"{"word": "a", "count": 1}"#, "oneof"),
        (r#"{"aInt32": 1, "a_int32": 1}"#, "twice"),
        (r#"{"chidl": {}}"#, "did you mean `child`"),
        ("[]", "an object"),
    ] {
        let error = encode(&schema, all, json).expect_err(json).to_string();
        assert!(error.contains(complaint), "{json}: {error}");
    }
    assert_eq!(encode(&schema, all, r#"{"aInt32": 1e2}"#).unwrap(), [8, 100]);
}

#[test]
fn a_reply_that_nests_without_end_is_refused() {
    let (schema, all) = schema();
    let nested = |depth: usize| {
        encode(&schema, all, &(r#"{"child":"#.repeat(depth - 1) + "{}" + &"}".repeat(depth - 1)))
    };
    assert!(decode(&schema, all, JsonStyle::default(), &nested(100).unwrap()).is_some());
    assert!(decode(&schema, all, JsonStyle::default(), &nested(101).unwrap()).is_none());
}

#[test]
fn a_nested_field_is_removed_from_every_piece_and_nothing_else_is() {
    let (schema, all) = schema();
    let piece = r#"{"texts": ["a"], "child": {"texts": ["b"], "aInt32": 1}}"#;
    let (sent, mut kept) = (encode(&schema, all, piece).unwrap().repeat(2), Vec::new());
    let root = &schema.messages[all];
    let numbers = |name| schema.merging_field(root, &schema.path(root, name).ok()?);
    assert_eq!(numbers("child.a_int32"), None);
    wire::copy_without(&mut kept, &sent, &numbers("child.texts").unwrap()).unwrap();
    let expected = json!({"texts": ["a", "a"], "child": {"aInt32": 1}});
    assert_eq!(decode(&schema, all, JsonStyle::default(), &kept), Some(expected));
}
