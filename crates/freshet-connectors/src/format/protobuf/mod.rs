//! The `protobuf` format. A column is the message's field of the same name.

mod decode;
mod descriptor;
mod encode;
mod scalar;

use std::sync::Arc;

use freshet_data::{ChangeBatch, ColumnBuilder, Field, Result, TypeKind, column};
use freshet_plan::TableColumn;
use prost_reflect::{MessageDescriptor, Syntax};

use self::decode::{Defaults, MessageReader};
use super::convert::{check_types, distinct_keys, rows_of};
use super::{
    BadMessage, DecodedMessages, Encoded, Format, FormatSpec, MessageDecoder, MessageEncoder, Messages, physical,
};
use crate::options::{Carrier, Options, Use, defaulted, optional};
use crate::registry::Setting;

pub const SPEC: FormatSpec = FormatSpec {
    name: "protobuf",
    carrier: Some(Carrier::Messages),
    options: &[&[
        optional("schema-file", "A `.proto` file, or under any other name a descriptor set with its imports.")
            .required(),
        optional("import-paths", "More folders in which to find imports, with `;` between."),
        optional(
            "message-class-name",
            "The message: its Java class, such as `com.example.Shop$Order`, or its full name.",
        )
        .required(),
        defaulted("ignore-parse-errors", "false", "Skip a message that cannot be read.").only(Use::Source),
        defaulted("read-default-values", "false", "Read every absent field as its default, not as NULL.")
            .only(Use::Source),
        optional(
            "write-null-string-literal",
            "What is written for NULL text in an array or a map. By default, empty text.",
        )
        .only(Use::Sink),
    ]],
    configure,
};

struct Protobuf {
    fields: Vec<Field>,
    file: String,
    imports: String,
    class: String,
    lenient: bool,
    defaults: bool,
    null_text: String,
}

fn configure(fields: &[Field], options: &Options<'_>) -> Result<Arc<dyn Format>> {
    check_types("protobuf", fields, |kind| {
        !matches!(kind, TypeKind::Date | TypeKind::Time(_) | TypeKind::Multiset(_))
    })?;
    let hint = "Java classes are not loaded, so name the .proto file or descriptor set that they were made from";
    Ok(Arc::new(Protobuf {
        fields: fields.to_vec(),
        class: options.required("message-class-name")?.to_owned(),
        file: options.required("schema-file").map_err(|error| error.with_hint(hint))?.to_owned(),
        imports: options.text("import-paths").unwrap_or_default().to_owned(),
        lenient: options.flag("ignore-parse-errors")?,
        defaults: options.flag("read-default-values")?,
        null_text: options.text("write-null-string-literal").unwrap_or_default().to_owned(),
    }))
}

impl Protobuf {
    fn message(&self, setting: &Setting) -> Result<MessageDescriptor> {
        descriptor::find(&descriptor::load(&self.file, &self.imports, &setting.paths)?, &self.class)
    }
}

impl Format for Protobuf {
    fn messages(&self) -> Option<&dyn Messages> {
        Some(self)
    }
}

impl Messages for Protobuf {
    fn decoder(&self, columns: &[TableColumn], setting: &Setting) -> Result<Box<dyn MessageDecoder>> {
        let (message, fields): (_, Arc<[_]>) =
            (self.message(setting)?, physical(columns).map(|index| self.fields[index].clone()).collect());
        let is_proto3 = message.parent_file().syntax() == Syntax::Proto3;
        let defaults = Defaults { scalars: self.defaults || is_proto3, others: self.defaults };
        let reader = MessageReader::new(&message, &fields, defaults, "column")?;
        Ok(Box::new(ProtobufDecoder { reader, kind: TypeKind::Row(fields), lenient: self.lenient }))
    }

    fn encoder(&self, _subject: Option<&str>, setting: &Setting) -> Result<Box<dyn MessageEncoder>> {
        let mut encoder = ProtobufEncoder {
            message: self.message(setting)?,
            fields: self.fields.clone(),
            null_text: self.null_text.clone(),
        };
        // Finds what does not match before there is a row.
        let columns = self.fields.iter().map(|field| column::nulls(&field.ty.layout(), 0));
        encoder.encode(&ChangeBatch::inserts(columns.collect(), 0), &mut Encoded::default())?;
        Ok(Box::new(encoder))
    }
}

struct ProtobufDecoder {
    reader: MessageReader,
    kind: TypeKind,
    lenient: bool,
}

impl MessageDecoder for ProtobufDecoder {
    fn decode(&mut self, messages: &[&[u8]]) -> Result<DecodedMessages> {
        let mut out = ColumnBuilder::new(&self.kind.layout(), messages.len());
        let (mut origins, mut bad) = (Vec::with_capacity(messages.len()), Vec::new());
        for (index, message) in messages.iter().enumerate() {
            match self.reader.read(Some(message), &mut out) {
                Ok(()) => origins.push(index as u32),
                Err(error) => {
                    out.truncate(origins.len());
                    bad.push(BadMessage { index, error, ignored: self.lenient });
                }
            }
        }
        Ok(DecodedMessages { batch: rows_of(&distinct_keys(&out.finish()?, &self.kind)?), origins, bad })
    }
}

struct ProtobufEncoder {
    message: MessageDescriptor,
    fields: Vec<Field>,
    null_text: String,
}

impl MessageEncoder for ProtobufEncoder {
    fn encode(&mut self, batch: &ChangeBatch, out: &mut Encoded) -> Result<()> {
        let write = encode::message(&self.message, &self.fields, batch.columns(), &self.null_text, "column")?;
        (0..batch.len()).try_for_each(|row| write(row, &mut out.bytes).map(|()| out.end()))
    }
}
