//! What the names in an expression can mean.

use std::collections::{HashMap, HashSet};

use freshet_data::{Error, Result, TypeKind};
use freshet_expr::Expr;

use crate::logical::{Plan, outer};
use crate::syntax::ast::{Name, Path};

/// Named columns in order, which may repeat a name.
#[derive(Clone, Default)]
pub struct Columns {
    pub list: Vec<(String, Expr)>,
    /// `None` for a name that is repeated.
    by_name: HashMap<String, Option<usize>>,
    /// The places of those that are of a `ROW` type.
    rows: Vec<usize>,
}

/// The columns of a `FROM` clause.
#[derive(Clone, Default)]
pub struct Scope {
    /// What `*` and names without a table see.
    pub columns: Columns,
    /// Each table's alias, or its catalog, database and name; and its columns.
    pub tables: Vec<(Vec<String>, Columns)>,
}

/// One query among those that are nested around an expression.
#[derive(Clone, Copy)]
pub struct Level<'a> {
    pub scope: &'a Scope,
    /// Once rows are grouped: the column that holds each key, by the key's expression over `scope`.
    pub keys: Option<&'a HashMap<Expr, Expr>>,
    pub outer: Outer<'a>,
}

pub type Outer<'a> = Option<&'a Level<'a>>;

impl Columns {
    pub fn new(list: impl IntoIterator<Item = (String, Expr)>) -> Self {
        let mut columns = Self::default();
        columns.extend(list);
        columns
    }

    pub fn extend(&mut self, list: impl IntoIterator<Item = (String, Expr)>) {
        for (name, expr) in list {
            self.by_name.entry(name.clone()).and_modify(|index| *index = None).or_insert(Some(self.list.len()));
            self.rows.extend(matches!(expr.ty.kind, TypeKind::Row(_)).then_some(self.list.len()));
            self.list.push((name, expr));
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn find(&self, name: &Name) -> Result<Option<&Expr>> {
        match self.by_name.get(&name.text) {
            None => Ok(None),
            Some(Some(index)) => Ok(Some(&self.list[*index].1)),
            Some(None) => Err(Error::invalid(format!("column \"{}\" is ambiguous", name.text))
                .with_hint("put its table's name before it, or give the columns different names")
                .at(name.span)),
        }
    }

    pub fn get(&self, name: &Name) -> Result<&Expr> {
        self.find(name)?.ok_or_else(|| unknown("column", name, self.names()))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.list.iter().map(|(name, _)| name.as_str())
    }
}

impl Scope {
    pub fn new(table: Vec<String>, columns: impl IntoIterator<Item = (String, Expr)>) -> Self {
        let columns = Columns::new(columns);
        Self { tables: if table.is_empty() { Vec::new() } else { vec![(table, columns.clone())] }, columns }
    }

    /// Follows the columns to a plan in which they start at `offset`, and may have become nullable.
    pub fn move_to(&mut self, plan: &Plan, offset: usize) {
        let lists = self.tables.iter_mut().map(|(_, columns)| columns).chain([&mut self.columns]);
        for (_, expr) in lists.flat_map(|columns| &mut columns.list) {
            if let Some(position) = expr.as_column() {
                *expr = plan.column(position + offset);
            }
        }
    }

    pub fn table(&self, names: &[Name]) -> Option<&Columns> {
        let is_named = |path: &[String]| {
            path.len() >= names.len()
                && path.iter().rev().zip(names.iter().rev()).all(|(part, name)| *part == name.text)
        };
        self.tables.iter().find(|(path, _)| is_named(path)).map(|(_, columns)| columns)
    }

    pub fn table_names(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().filter_map(|(path, _)| path.last().map(String::as_str))
    }

    /// The column that `names` start with, and the names of fields that follow it.
    fn column<'n>(&self, names: &'n [Name]) -> Result<Option<(Expr, &'n [Name])>> {
        for length in 1..names.len().min(4) {
            if let Some(columns) = self.table(&names[..length])
                && (columns.contains(&names[length].text) || !self.columns.contains(&names[0].text))
            {
                return Ok(Some((columns.get(&names[length])?.clone(), &names[length + 1..])));
            }
        }
        Ok(self.columns.find(&names[0])?.map(|column| (column.clone(), &names[1..])))
    }

    /// As in Flink, a field of a row needs no prefix where just one column has it.
    fn bare_field(&self, name: &Name) -> Option<Expr> {
        let mut found = Vec::new();
        let mut rows: Vec<_> = self.columns.rows.iter().map(|&place| self.columns.list[place].1.clone()).collect();
        while let Some(row) = rows.pop() {
            let TypeKind::Row(fields) = &row.ty.kind else { continue };
            for field in fields.iter().filter(|field| field.name == name.text || field.ty.kind.is_nested()) {
                let list = if field.name == name.text { &mut found } else { &mut rows };
                list.extend(freshet_expr::field(row.clone(), &field.name));
            }
        }
        found.pop().filter(|_| found.is_empty())
    }
}

impl<'a> Level<'a> {
    pub fn new(scope: &'a Scope, outer: Outer<'a>) -> Self {
        Self { scope, keys: None, outer }
    }

    /// This level, then those around it.
    pub fn chain(&self) -> impl Iterator<Item = &Level<'a>> {
        std::iter::successors(Some(self), |level| level.outer)
    }

    /// `None` if nothing has the path's first name.
    pub fn find(&self, path: &Path) -> Result<Option<Expr>> {
        for (depth, level) in self.chain().enumerate() {
            if let Some((column, fields)) = level.scope.column(&path.0)? {
                let value = level.value(column, fields, path)?;
                return Ok(Some(value.replace(&mut |part| Some(outer(depth, part.as_column()?, part.ty.clone())))));
            }
        }
        self.scope.bare_field(&path.0[0]).map(|field| self.value(field, &path.0[1..], path)).transpose()
    }

    /// A column of the scope and fields inside it, as the rows of this level hold them.
    pub fn value(&self, mut value: Expr, fields: &[Name], path: &Path) -> Result<Expr> {
        let mut keys = self.keys;
        let mut fields = fields.iter();
        loop {
            if let Some(key) = keys.and_then(|keys| keys.get(&value)) {
                (value, keys) = (key.clone(), None);
            }
            let Some(field) = fields.next() else { break };
            value = freshet_expr::field(value, &field.text).map_err(|error| error.at(field.span))?;
        }
        if keys.is_none() {
            return Ok(value);
        }
        let error = Error::invalid(format!("column \"{path}\" is neither grouped nor aggregated")).at(path.span());
        Err(error.with_hint(format!("add it to GROUP BY, or use an aggregate such as MAX({path})")))
    }

    pub fn unknown(&self, path: &Path) -> Error {
        let columns = self.chain().flat_map(|level| level.scope.columns.names());
        match &path.0[..] {
            [column] => unknown("column", column, columns),
            names => {
                unknown("table", &names[0], self.chain().flat_map(|level| level.scope.table_names()).chain(columns))
            }
        }
    }
}

pub fn unknown<'a>(what: &str, name: &Name, candidates: impl IntoIterator<Item = &'a str>) -> Error {
    Error::invalid(format!("unknown {what} \"{}\"", name.text)).suggest(&name.text, candidates).at(name.span)
}

/// Refuses the second use of a name.
pub fn check_distinct<'a>(what: &str, names: impl IntoIterator<Item = &'a Name>) -> Result<()> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(&name.text)) {
        Some(name) => Err(Error::invalid(format!("{what} \"{}\" appears twice", name.text)).at(name.span)),
        None => Ok(()),
    }
}

/// Numbers repeated names as Flink does: `id`, `id0`, `id1`.
#[derive(Default)]
pub struct UniqueNames {
    /// For each name in use, the next number to try.
    taken: HashMap<String, usize>,
}

impl UniqueNames {
    pub fn claim(&mut self, name: &str) -> String {
        let mut unique = name.to_owned();
        while self.taken.contains_key(&unique) {
            let number = self.taken.entry(name.to_owned()).or_default();
            unique = format!("{name}{number}");
            *number += 1;
        }
        self.taken.insert(unique.clone(), 0);
        unique
    }
}
