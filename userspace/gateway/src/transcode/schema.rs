//! Message types, laid out so that JSON and the wire format convert with no message in between.

use std::fmt;

use edge_limiter_limits::text::suggest;
use foldhash::HashMap;
use prost_reflect::{DescriptorPool, FieldDescriptor, Kind, MessageDescriptor};

use super::wire::Layout;
use crate::json::{self, DEEPEST};

/// The well-known types that JSON does not write as an object of their fields, `…Value` aside.
const SPECIAL: [&str; 5] = ["Any", "Duration", "FieldMask", "Struct", "Timestamp"];

pub(super) struct Schema {
    pub(super) pool: DescriptorPool,
    pub(super) messages: Vec<Message>,
    by_name: HashMap<String, usize>,
}

pub(super) struct Message {
    pub(super) descriptor: MessageDescriptor,
    /// Whether it is left to `prost_reflect`: it has a JSON form of its own, extensions or groups.
    pub(super) is_reflected: bool,
    /// In the order of their numbers.
    pub(super) fields: Vec<Field>,
    pub(super) oneofs: usize,
    by_name: HashMap<String, usize>,
}

pub(super) struct Field {
    pub(super) name: String,
    pub(super) number: u32,
    pub(super) kind: Kind,
    pub(super) layout: Layout,
    pub(super) shape: Shape,
    /// The position of its type, if that is a message or a map's entry.
    pub(super) message: Option<usize>,
    pub(super) oneof: Option<usize>,
    /// `"name":`, with its JSON name and with its name in the `.proto` file.
    pub(super) labels: [Vec<u8>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// Its default value is the same as none.
    Plain,
    Optional,
    List {
        is_packed: bool,
    },
    Map,
}

/// The positions of a field and of the fields that it is nested in, outermost first.
pub(super) type FieldPath = Vec<usize>;

/// A name that a message lacks.
pub(super) struct NoField<'a>(&'a Message, &'a str);

impl Schema {
    pub(super) fn new(pool: DescriptorPool) -> Self {
        let names = pool.all_messages().map(|message| message.full_name().to_owned());
        let by_name = names.zip(0..).collect();
        let messages =
            pool.all_messages().map(|message| Message::new(&message, &by_name)).collect();
        Self { pool, messages, by_name }
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub(super) fn type_of(&self, field: &Field) -> Option<&Message> {
        field.message.map(|position| &self.messages[position])
    }

    /// Finds a field, such as `book.title`, that text can set.
    pub(super) fn path<'a>(
        &'a self,
        root: &'a Message,
        dotted: &'a str,
    ) -> Result<FieldPath, NoField<'a>> {
        let (mut path, mut within) = (Vec::new(), Some(root));
        for name in dotted.split('.') {
            let message = within.filter(|_| path.len() < DEEPEST as usize);
            let message = message.ok_or(NoField(root, dotted))?;
            let position = message.position(name)?;
            let field = &message.fields[position];
            within = self.type_of(field).filter(|_| field.shape == Shape::Optional);
            path.push(position);
        }
        Ok(path)
    }

    /// The field numbers along `path`, if a second value there would be merged with the first and
    /// not replace it: that is so for lists and messages.
    pub(super) fn merging_field(&self, root: &Message, path: &[usize]) -> Option<Vec<u32>> {
        let (mut numbers, mut within, mut merges) = (Vec::new(), Some(root), false);
        for &position in path {
            let field = &within?.fields[position];
            numbers.push(field.number);
            within = self.type_of(field);
            merges = within.is_some() || matches!(field.shape, Shape::List { .. });
        }
        merges.then_some(numbers)
    }
}

impl Message {
    fn new(descriptor: &MessageDescriptor, types: &HashMap<String, usize>) -> Self {
        let mut fields: Vec<_> = descriptor.fields().collect();
        fields.sort_by_key(FieldDescriptor::number);
        let names = fields.iter().zip(0..).flat_map(|(field, position)| {
            [field.name(), field.json_name()].map(|name| (name.to_owned(), position))
        });
        let is_special = descriptor.package_name() == "google.protobuf"
            && (SPECIAL.contains(&descriptor.name()) || descriptor.name().ends_with("Value"));
        Self {
            is_reflected: is_special
                || descriptor.extensions().next().is_some()
                || fields.iter().any(FieldDescriptor::is_group),
            by_name: names.collect(),
            fields: fields.iter().map(|field| Field::new(field, types)).collect(),
            oneofs: descriptor.oneofs().len(),
            descriptor: descriptor.clone(),
        }
    }

    pub(super) fn position<'a>(&'a self, name: &'a str) -> Result<usize, NoField<'a>> {
        self.by_name.get(name).copied().ok_or(NoField(self, name))
    }

    /// Whether it only wraps one value, as `BoolValue` does.
    pub(super) fn is_wrapper(&self) -> bool {
        self.descriptor.parent_file().name() == "google/protobuf/wrappers.proto"
    }
}

impl Field {
    fn new(field: &FieldDescriptor, types: &HashMap<String, usize>) -> Self {
        let kind = field.kind();
        let shape = if field.is_map() {
            Shape::Map
        } else if field.is_list() {
            Shape::List { is_packed: field.is_packed() }
        } else if field.supports_presence() {
            Shape::Optional
        } else {
            Shape::Plain
        };
        let oneof = field.containing_oneof();
        Self {
            name: field.name().to_owned(),
            number: field.number(),
            layout: Layout::of(&kind),
            shape,
            message: kind.as_message().and_then(|it| types.get(it.full_name()).copied()),
            oneof: oneof
                .and_then(|oneof| field.parent_message().oneofs().position(|it| it == oneof)),
            labels: [field.json_name(), field.name()].map(|name| {
                let mut label = Vec::new();
                json::write_string(&mut label, name);
                label.push(b':');
                label
            }),
            kind,
        }
    }

    /// Whether JSON's `null` is one of its values, and not the lack of one.
    pub(super) fn takes_null(&self) -> bool {
        match &self.kind {
            Kind::Message(message) => message.full_name() == "google.protobuf.Value",
            Kind::Enum(values) => values.full_name() == "google.protobuf.NullValue",
            _ => false,
        }
    }
}

impl fmt::Display for NoField<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(message, name) = self;
        // A client may have written it, at any length.
        let name: String = name.chars().take(64).collect();
        let advice = suggest(&name, message.fields.iter().map(|field| field.name.as_str()));
        write!(f, "{} has no field `{name}`; {advice}", message.descriptor.name())
    }
}

impl From<NoField<'_>> for String {
    fn from(missing: NoField<'_>) -> Self {
        missing.to_string()
    }
}
