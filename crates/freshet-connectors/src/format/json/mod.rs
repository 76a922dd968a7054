//! The `json` format, and the changelog formats that wrap its rows.

mod changes;
mod columns;
mod decode;
mod encode;
mod explain;
mod object;
mod scan;

use std::sync::Arc;

use freshet_data::{ChangeBatch, ChangeKind, Error, Field, Result, SqlType, TypeKind};
use freshet_plan::{Changelog, TableColumn};

use self::changes::Envelope;
pub use self::encode::write_json_rows;
use self::encode::{JsonWriter, NullKeys};
use super::notation::{self, Notation};
use super::render::Spelling;
use super::{Cutter, Decoder, Encoded, Format, FormatSpec, Lines, MessageDecoder, MessageEncoder, Messages};
use crate::options::{OptionSpec, Options, Use, defaulted, ignored, optional};
use crate::registry::Setting;

const SHARED: &[OptionSpec] = &[
    defaulted("ignore-parse-errors", "false", "Read a bad value as NULL, and skip a broken record.").only(Use::Source),
    defaulted(
        "timestamp-format.standard",
        "SQL",
        "How timestamps are written: `SQL` or `ISO-8601`. Both are always read.",
    )
    .one_of(&["SQL", "ISO-8601"])
    .only(Use::Sink),
    defaulted("map-null-key.mode", "FAIL", "What writing a map's NULL key does: `FAIL`, `DROP` or `LITERAL`.")
        .one_of(&["FAIL", "DROP", "LITERAL"])
        .only(Use::Sink),
    defaulted("map-null-key.literal", "null", "The key that `LITERAL` writes.").only(Use::Sink),
    defaulted("encode.decimal-as-plain-number", "false", "Write the decimal 100.00 as it is, not as `1E+2`.")
        .only(Use::Sink),
    defaulted("encode.ignore-null-fields", "false", "Leave out the fields that are NULL.").only(Use::Sink),
];

pub const SPEC: FormatSpec = FormatSpec {
    name: "json",
    carrier: None,
    options: &[
        notation::PATTERNS,
        SHARED,
        &[
            defaulted(
                "fail-on-missing-field",
                "false",
                "Fail if a column that is read has no key, instead of reading NULL.",
            )
            .only(Use::Source),
            ignored("decode.json-parser.enabled", "No effect."),
        ],
    ],
    configure: |fields, options| configure(fields, options, None),
};

pub const DEBEZIUM: FormatSpec = FormatSpec {
    name: "debezium-json",
    carrier: None,
    options: &[
        notation::PATTERNS,
        SHARED,
        &[defaulted("schema-include", "false", "Records that are read have a `schema` and a `payload`.")
            .only(Use::Source)],
    ],
    configure: |fields, options| {
        configure(fields, options, Some(Envelope::Debezium { with_schema: options.flag("schema-include")? }))
    },
};

pub const CANAL: FormatSpec = FormatSpec {
    name: "canal-json",
    carrier: None,
    options: &[
        notation::PATTERNS,
        SHARED,
        &[
            optional("database.include", "Read only records whose whole `database` matches this regular expression.")
                .only(Use::Source),
            optional("table.include", "The same for `table`.").only(Use::Source),
        ],
    ],
    configure: |fields, options| {
        let (database, table) = (options.pattern("database.include")?, options.pattern("table.include")?);
        configure(fields, options, Some(Envelope::Canal { database, table }))
    },
};

pub const MAXWELL: FormatSpec = FormatSpec {
    name: "maxwell-json",
    carrier: None,
    options: &[notation::PATTERNS, SHARED],
    configure: |fields, options| configure(fields, options, Some(Envelope::Maxwell)),
};

pub const OGG: FormatSpec = FormatSpec {
    name: "ogg-json",
    carrier: None,
    options: &[notation::PATTERNS, SHARED],
    configure: |fields, options| configure(fields, options, Some(Envelope::Ogg)),
};

#[derive(Clone)]
struct Json {
    fields: Vec<Field>,
    envelope: Option<Envelope>,
    lenient: bool,
    fail_on_missing: bool,
    notation: Arc<Notation>,
    writer: JsonWriter,
}

fn configure(fields: &[Field], options: &Options<'_>, envelope: Option<Envelope>) -> Result<Arc<dyn Format>> {
    if let Some(field) = fields.iter().find(|field| !fits(&field.ty.kind)) {
        let message = format!("this \"format\" cannot hold the column `{}`, of type {}", field.name, field.ty.kind);
        return Err(Error::invalid(message).with_hint("the keys of a JSON object are text"));
    }
    let lenient = options.flag("ignore-parse-errors")?;
    let fail_on_missing = envelope.is_none() && options.flag("fail-on-missing-field")?;
    if lenient && fail_on_missing {
        return Err(options.invalid("fail-on-missing-field", "cannot be true when parse errors are ignored"));
    }
    let literal = NullKeys::Literal(options.required("map-null-key.literal")?.to_owned());
    let null_keys = [("FAIL", &NullKeys::Fail), ("DROP", &NullKeys::Drop), ("LITERAL", &literal)];
    let writer = JsonWriter {
        spelling: Spelling {
            separator: options.choice("timestamp-format.standard", &[("SQL", b' '), ("ISO-8601", b'T')])?,
            plain_decimals: options.flag("encode.decimal-as-plain-number")?,
        },
        null_keys: options.choice("map-null-key.mode", &null_keys)?.clone(),
        omit_nulls: options.flag("encode.ignore-null-fields")?,
    };
    let notation = Notation::new(options)?.into();
    Ok(Arc::new(Json { fields: fields.to_vec(), envelope, lenient, fail_on_missing, notation, writer }))
}

fn fits(kind: &TypeKind) -> bool {
    match kind {
        TypeKind::Array(element) => fits(&element.kind),
        TypeKind::Map(key, value) => key.kind.is_text() && fits(&value.kind),
        TypeKind::Multiset(element) => element.kind.is_text(),
        TypeKind::Row(fields) => fields.iter().all(|field| fits(&field.ty.kind)),
        _ => true,
    }
}

impl Format for Json {
    fn changelog(&self) -> Changelog {
        if self.envelope.is_some() { Changelog::Retract } else { Changelog::InsertOnly }
    }

    fn metadata(&self) -> Vec<(&'static str, SqlType)> {
        self.envelope
            .iter()
            .flat_map(Envelope::metadata)
            .map(|metadata| (metadata.key, metadata.kind().nullable()))
            .collect()
    }

    fn writable(&self) -> Result<()> {
        self.notation.writable()
    }

    fn lines(&self) -> Option<&dyn Lines> {
        Some(self)
    }

    fn messages(&self) -> Option<&dyn Messages> {
        Some(self)
    }
}

impl Lines for Json {
    fn decoder(&self, columns: &[TableColumn], setting: &Setting) -> Result<Box<dyn Decoder>> {
        Ok(Box::new(decode::JsonDecoder::new(self, columns, &setting.zone)?))
    }

    fn encode(&self, batch: &ChangeBatch, out: &mut Vec<u8>) -> Result<()> {
        self.write(batch, out, |out| out.push(b'\n'))
    }

    fn cutter(&self) -> Option<Cutter> {
        Some(decode::between_records)
    }
}

impl Messages for Json {
    fn decoder(&self, columns: &[TableColumn], setting: &Setting) -> Result<Box<dyn MessageDecoder>> {
        Ok(Box::new(decode::JsonDecoder::new(self, columns, &setting.zone)?))
    }

    fn encoder(&self, _subject: Option<&str>, _setting: &Setting) -> Result<Box<dyn MessageEncoder>> {
        self.writable()?;
        Ok(Box::new(self.clone()))
    }
}

impl MessageEncoder for Json {
    fn encode(&mut self, batch: &ChangeBatch, out: &mut Encoded) -> Result<()> {
        self.write(batch, &mut out.bytes, |bytes| out.ends.push(bytes.len()))
    }
}

impl Json {
    fn write(&self, batch: &ChangeBatch, out: &mut Vec<u8>, end: impl FnMut(&mut Vec<u8>)) -> Result<()> {
        let wrapping = |kind: ChangeKind| {
            self.envelope.as_ref().map_or(["", ""], |envelope| envelope.wrapping(kind.is_retraction()))
        };
        self.writer.rows(&self.fields, batch, &wrapping, out, end)
    }
}
