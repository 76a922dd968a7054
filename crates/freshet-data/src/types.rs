//! Flink's SQL types, and the few memory layouts that they share.

use std::fmt;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Fields};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SqlType {
    pub kind: TypeKind,
    pub nullable: bool,
}

/// Each variant says how [`Layout`] holds its values, where that is not plain.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TypeKind {
    /// The type of an untyped `NULL`.
    Null,
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    /// An `f64` that an `f32` can hold exactly.
    Float,
    Double,
    /// The unscaled value.
    Decimal {
        precision: u8,
        scale: u8,
    },
    Char(u32),
    Varchar(u32),
    Binary(u32),
    Varbinary(u32),
    /// Days since 1970.
    Date,
    /// Milliseconds since midnight.
    Time(u8),
    /// Wall-clock time since 1970: milliseconds in [`Layout::Int`] up to precision 3, else nanoseconds in
    /// [`Layout::Wide`].
    Timestamp(u8),
    /// An instant, in the same units as `Timestamp`.
    TimestampLtz(u8),
    /// Months.
    IntervalYearMonth,
    /// Milliseconds.
    IntervalDayTime,
    Array(Arc<SqlType>),
    /// A list of (key, value) structs with distinct keys.
    Map(Arc<SqlType>, Arc<SqlType>),
    /// A list of (element, count) structs with distinct elements.
    Multiset(Arc<SqlType>),
    Row(Arc<[Field]>),
}

/// A named column, or a field of a `ROW`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub ty: SqlType,
}

/// How a column lies in memory and in state. Many SQL types share one layout, so a kernel is written once for all of
/// them, and widening a type leaves stored values as they are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layout {
    Bool,
    /// `i64`
    Int,
    /// `f64`
    Float,
    /// `i128`
    Wide,
    Text,
    Bytes,
    List(Box<Layout>),
    Struct(Vec<Layout>),
}

impl Field {
    pub fn new(name: impl Into<String>, ty: SqlType) -> Self {
        Self { name: name.into(), ty }
    }
}

impl SqlType {
    #[must_use]
    pub fn with_nullable(&self, nullable: bool) -> Self {
        Self { kind: self.kind.clone(), nullable }
    }

    pub fn layout(&self) -> Layout {
        self.kind.layout()
    }
}

impl TypeKind {
    /// The length of `STRING` and `BYTES`.
    pub const MAX_LENGTH: u32 = i32::MAX as u32;
    pub const STRING: Self = Self::Varchar(Self::MAX_LENGTH);
    pub const BYTES: Self = Self::Varbinary(Self::MAX_LENGTH);

    pub const fn nullable(self) -> SqlType {
        SqlType { kind: self, nullable: true }
    }

    pub const fn not_null(self) -> SqlType {
        SqlType { kind: self, nullable: false }
    }

    pub fn is_integer(&self) -> bool {
        self.integer_range().is_some()
    }

    pub fn is_floating(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub fn is_numeric(&self) -> bool {
        self.is_integer() || self.is_floating() || matches!(self, Self::Decimal { .. })
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Char(_) | Self::Varchar(_))
    }

    pub fn is_binary(&self) -> bool {
        matches!(self, Self::Binary(_) | Self::Varbinary(_))
    }

    pub fn is_timestamp(&self) -> bool {
        matches!(self, Self::Timestamp(_) | Self::TimestampLtz(_))
    }

    /// This kind of timestamp, with three digits after the point.
    pub fn in_milliseconds(&self) -> Self {
        if matches!(self, Self::TimestampLtz(_)) { Self::TimestampLtz(3) } else { Self::Timestamp(3) }
    }

    /// Whether its values are made of other values.
    pub fn is_nested(&self) -> bool {
        matches!(self.layout(), Layout::List(_) | Layout::Struct(_))
    }

    /// The values that an integer type can hold.
    pub fn integer_range(&self) -> Option<std::ops::RangeInclusive<i64>> {
        match self {
            Self::TinyInt => Some(i8::MIN.into()..=i8::MAX.into()),
            Self::SmallInt => Some(i16::MIN.into()..=i16::MAX.into()),
            Self::Int => Some(i32::MIN.into()..=i32::MAX.into()),
            Self::BigInt => Some(i64::MIN..=i64::MAX),
            _ => None,
        }
    }

    pub fn layout(&self) -> Layout {
        let pairs = |key: Layout, value: Layout| Layout::List(Box::new(Layout::Struct(vec![key, value])));
        match self {
            Self::Null | Self::Boolean => Layout::Bool,
            Self::Decimal { .. } | Self::Timestamp(4..) | Self::TimestampLtz(4..) => Layout::Wide,
            Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt => Layout::Int,
            Self::Date | Self::Time(_) | Self::Timestamp(_) | Self::TimestampLtz(_) => Layout::Int,
            Self::IntervalYearMonth | Self::IntervalDayTime => Layout::Int,
            Self::Float | Self::Double => Layout::Float,
            Self::Char(_) | Self::Varchar(_) => Layout::Text,
            Self::Binary(_) | Self::Varbinary(_) => Layout::Bytes,
            Self::Array(element) => Layout::List(Box::new(element.layout())),
            Self::Map(key, value) => pairs(key.layout(), value.layout()),
            Self::Multiset(element) => pairs(element.layout(), Layout::Int),
            Self::Row(fields) => Layout::Struct(fields.iter().map(|field| field.ty.layout()).collect()),
        }
    }
}

impl Layout {
    /// The one Arrow type of this layout. Names, precision and nullability are known to [`SqlType`] alone.
    pub fn arrow(&self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Wide => DataType::Decimal128(38, 10),
            Self::Text => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::List(element) => DataType::List(arrow_field(element.arrow())),
            Self::Struct(fields) => DataType::Struct(arrow_fields(fields.iter().map(Self::arrow))),
        }
    }
}

pub(crate) fn arrow_field(data_type: DataType) -> FieldRef {
    Arc::new(arrow_schema::Field::new("", data_type, true))
}

pub(crate) fn arrow_fields(data_types: impl Iterator<Item = DataType>) -> Fields {
    data_types.map(arrow_field).collect()
}

impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.kind, if self.nullable { "" } else { " NOT NULL" })
    }
}

impl fmt::Display for TypeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Boolean => f.write_str("BOOLEAN"),
            Self::TinyInt => f.write_str("TINYINT"),
            Self::SmallInt => f.write_str("SMALLINT"),
            Self::Int => f.write_str("INT"),
            Self::BigInt => f.write_str("BIGINT"),
            Self::Float => f.write_str("FLOAT"),
            Self::Double => f.write_str("DOUBLE"),
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision}, {scale})"),
            Self::Char(length) => write!(f, "CHAR({length})"),
            Self::Varchar(Self::MAX_LENGTH) => f.write_str("STRING"),
            Self::Varchar(length) => write!(f, "VARCHAR({length})"),
            Self::Binary(length) => write!(f, "BINARY({length})"),
            Self::Varbinary(Self::MAX_LENGTH) => f.write_str("BYTES"),
            Self::Varbinary(length) => write!(f, "VARBINARY({length})"),
            Self::Date => f.write_str("DATE"),
            Self::Time(precision) => write!(f, "TIME({precision})"),
            Self::Timestamp(precision) => write!(f, "TIMESTAMP({precision})"),
            Self::TimestampLtz(precision) => write!(f, "TIMESTAMP_LTZ({precision})"),
            Self::IntervalYearMonth => f.write_str("INTERVAL MONTH"),
            Self::IntervalDayTime => f.write_str("INTERVAL SECOND(3)"),
            Self::Array(element) => write!(f, "ARRAY<{element}>"),
            Self::Map(key, value) => write!(f, "MAP<{key}, {value}>"),
            Self::Multiset(element) => write!(f, "MULTISET<{element}>"),
            Self::Row(fields) => {
                let written = |field: &Field| format!("`{}` {}", field.name.replace('`', "``"), field.ty);
                let fields: Vec<_> = fields.iter().map(written).collect();
                write!(f, "ROW<{}>", fields.join(", "))
            }
        }
    }
}
