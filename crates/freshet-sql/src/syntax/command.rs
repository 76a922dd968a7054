//! The syntax of statements.

use std::collections::BTreeMap;

use freshet_data::{Span, SqlType};

use super::ast::{Expr, Hint, Name, Path, Query, Shared};
use super::function::CreateFunction;

#[derive(Debug)]
pub enum Command {
    Job(Job),
    Explain(Job),
    Ddl(Ddl),
    Show(Show),
    Set(Name, String),
    /// Of one setting, or of all.
    Reset(Option<Name>),
}

#[derive(Debug)]
pub enum Job {
    Query(Box<Query>),
    /// One `INSERT`, or a statement set.
    Inserts(Vec<Insert>),
    CreateTableAs(Box<CreateTable>, Shared<Query>),
}

#[derive(Debug)]
pub struct Insert {
    /// Where it says `OVERWRITE`.
    pub overwrite: Option<Span>,
    pub table: Path,
    pub hints: Vec<Hint>,
    pub partition: Vec<(Name, Expr)>,
    pub columns: Vec<Name>,
    pub query: Query,
}

#[derive(Debug)]
pub enum Ddl {
    CreateCatalog {
        name: Name,
        options: Options,
        if_not_exists: bool,
    },
    CreateDatabase {
        path: Path,
        if_not_exists: bool,
    },
    CreateTable(Box<CreateTable>),
    CreateView(CreateView),
    CreateFunction(Box<CreateFunction>),
    DropFunction {
        name: Name,
        temporary: bool,
        if_exists: bool,
    },
    /// Nothing reads the options of a database, so they are not kept.
    AlterDatabase(Path),
    AlterTable {
        path: Path,
        change: TableChange,
        if_exists: bool,
    },
    AlterView {
        path: Path,
        query: Shared<Query>,
    },
    Rename {
        kind: ObjectKind,
        path: Path,
        to: Path,
        if_exists: bool,
    },
    DropCatalog {
        name: Name,
        if_exists: bool,
    },
    DropDatabase {
        path: Path,
        if_exists: bool,
        cascade: bool,
    },
    Drop {
        kind: ObjectKind,
        path: Path,
        temporary: bool,
        if_exists: bool,
    },
    UseCatalog(Name),
    UseDatabase(Path),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Table,
    View,
}

/// What a `CREATE` does about an object of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    Keep,
    Replace,
    /// `REPLACE TABLE`: there must be one.
    MustReplace,
}

#[derive(Debug)]
pub struct CreateTable {
    pub path: Path,
    pub temporary: bool,
    pub if_exists: IfExists,
    pub table: TableDefinition,
    /// `CREATE TABLE t (b, a) AS ...`
    pub column_order: Vec<Name>,
    pub like: Option<Like>,
}

#[derive(Debug)]
pub struct CreateView {
    pub path: Path,
    pub temporary: bool,
    pub if_exists: IfExists,
    pub columns: Vec<Name>,
    pub comment: Option<String>,
    pub query: Shared<Query>,
}

#[derive(Clone, Debug, Default)]
pub struct TableDefinition {
    pub columns: Vec<Column>,
    pub watermark: Option<Watermark>,
    pub primary_key: Option<PrimaryKey>,
    pub partition_keys: Vec<Name>,
    pub comment: Option<String>,
    pub options: Options,
    /// The full name of the shared table that it is, or was made from.
    pub origin: Option<[String; 3]>,
}

/// Each key's value, and where the key is written.
pub type Options = BTreeMap<String, (String, Span)>;

#[derive(Clone, Debug)]
pub struct Column {
    pub name: Name,
    pub kind: ColumnKind,
    pub comment: Option<String>,
}

#[derive(Clone, Debug)]
pub enum ColumnKind {
    Physical(SqlType),
    Metadata { ty: SqlType, key: Option<String>, is_virtual: bool },
    Computed(Shared<Expr>),
}

#[derive(Clone, Debug)]
pub struct Watermark {
    pub column: Name,
    pub expr: Shared<Expr>,
}

#[derive(Clone, Debug)]
pub struct PrimaryKey {
    pub name: Option<String>,
    pub columns: Vec<Name>,
}

#[derive(Debug)]
pub struct Like {
    pub table: Path,
    /// In the order written. `None` is `ALL`.
    pub rules: Vec<(Merge, Option<Feature>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    Including,
    Excluding,
    Overwriting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Constraints,
    Distribution,
    Partitions,
    Generated,
    Metadata,
    Options,
    Watermarks,
}

#[derive(Debug)]
pub enum TableChange {
    Add(Vec<Element>),
    Modify(Vec<Element>),
    DropColumns(Vec<Name>),
    /// Perhaps by its name.
    DropPrimaryKey(Option<Name>),
    DropWatermark,
    RenameColumn(Name, Name),
    Set(Options),
    Reset(Vec<Name>),
}

/// An item of a table's column list.
#[derive(Debug)]
pub enum Element {
    Column(Column, Option<Position>),
    Watermark(Watermark),
    PrimaryKey(PrimaryKey),
}

#[derive(Debug)]
pub enum Position {
    First,
    After(Name),
}

#[derive(Debug)]
pub struct Show {
    pub subject: Subject,
    /// A `LIKE` pattern for the first column.
    pub filter: Option<Filter>,
}

#[derive(Debug)]
pub struct Filter {
    pub pattern: String,
    pub negated: bool,
    pub ignore_case: bool,
}

#[derive(Debug)]
pub enum Subject {
    Catalogs,
    CurrentCatalog,
    Databases(Option<Name>),
    CurrentDatabase,
    Tables(Option<Path>),
    Views(Option<Path>),
    Columns(Path),
    Create(ObjectKind, Path),
    Functions { built_in: bool },
    CreateFunction(Name),
    Modules,
    Settings,
}
