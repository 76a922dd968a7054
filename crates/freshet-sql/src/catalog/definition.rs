//! Table definitions made from others: by `LIKE`, by `ALTER TABLE`, and from a query. The binder checks the result.

use freshet_data::{Error, Field, Result, Span};

use super::sealed;
use crate::syntax::ast::{self, ExprKind, Name};
use crate::syntax::command::{
    Column, ColumnKind, Element, Feature, Like, Merge, Options, Position, TableChange, TableDefinition,
};

impl TableDefinition {
    /// Makes the primary key's columns `NOT NULL`. As in Flink, they stay so when the key is dropped.
    #[must_use]
    pub fn with_key_not_null(mut self) -> Self {
        for name in self.primary_key.iter().flat_map(|key| &key.columns) {
            let column = self.columns.iter_mut().find(|column| column.name.text == name.text);
            if let Some(Column { kind: ColumnKind::Physical(ty), .. }) = column {
                ty.nullable = false;
            }
        }
        self
    }

    fn find(&self, name: &Name) -> Option<usize> {
        self.columns.iter().position(|column| column.name.text == name.text)
    }

    fn position(&self, name: &Name) -> Result<usize> {
        self.find(name).ok_or_else(|| {
            let error = Error::invalid(format!("unknown column \"{}\"", name.text)).at(name.span);
            error.suggest(&name.text, self.columns.iter().map(|column| column.name.text.as_str()))
        })
    }

    /// `self` after what it takes from `base`.
    pub fn like(self, base: &Self, like: &Like) -> Result<Self> {
        let rule = |feature| {
            let of = |wanted| like.rules.iter().find(|(_, other)| *other == wanted).map(|(merge, _)| *merge);
            let default = if feature == Feature::Options { Merge::Overwriting } else { Merge::Including };
            of(Some(feature)).or(of(None)).unwrap_or(default)
        };
        let keeps = |feature| rule(feature) != Merge::Excluding;
        let clash = |what: String, span: Span, hint: &str| {
            let error = Error::invalid(format!("\"{}\" already has {what}", like.table)).at(span);
            Err(error.with_hint(hint))
        };
        let mut table = Self {
            columns: base.columns.iter().filter(|column| feature_of(column).is_none_or(keeps)).cloned().collect(),
            watermark: base.watermark.clone().filter(|_| keeps(Feature::Watermarks)),
            primary_key: base.primary_key.clone().filter(|_| keeps(Feature::Constraints)),
            partition_keys: base.partition_keys.iter().filter(|_| keeps(Feature::Partitions)).cloned().collect(),
            comment: self.comment,
            options: base.options.clone().into_iter().filter(|_| keeps(Feature::Options)).collect(),
            origin: base.origin.clone(),
        };
        for column in self.columns {
            let feature = feature_of(&column).filter(|feature| rule(*feature) == Merge::Overwriting);
            match table.find(&column.name) {
                None => table.columns.push(column),
                Some(old) if feature.is_some() && feature == feature_of(&table.columns[old]) => {
                    table.columns[old] = column
                }
                Some(_) => {
                    let hint = "only computed and metadata columns can be replaced, with OVERWRITING";
                    return clash(format!("a column \"{}\"", column.name.text), column.name.span, hint);
                }
            }
        }
        if let Some(watermark) = self.watermark {
            if table.watermark.is_some() && rule(Feature::Watermarks) != Merge::Overwriting {
                return clash("a watermark".into(), watermark.column.span, "add OVERWRITING WATERMARKS");
            }
            table.watermark = Some(watermark);
        }
        if let Some(key) = self.primary_key {
            if table.primary_key.is_some() {
                return clash("a primary key".into(), key.columns[0].span, "add EXCLUDING CONSTRAINTS");
            }
            table.primary_key = Some(key);
        }
        if let [key, ..] = &self.partition_keys[..] {
            if !table.partition_keys.is_empty() {
                return clash("partition keys".into(), key.span, "add EXCLUDING PARTITIONS");
            }
            table.partition_keys = self.partition_keys;
        }
        for (key, (value, span)) in self.options {
            if table.options.insert(key.clone(), (value, span)).is_some()
                && rule(Feature::Options) != Merge::Overwriting
            {
                return clash(format!("the option \"{key}\""), span, "add OVERWRITING OPTIONS");
            }
        }
        sealed::check(&base.options, &table.options).map(|()| table)
    }

    /// With the options of a hint.
    pub fn with_options(&self, hinted: Options) -> Result<Self> {
        let mut table = self.clone();
        if !hinted.is_empty() {
            table.options.extend(hinted);
            sealed::check(&self.options, &table.options)?;
        }
        Ok(table)
    }

    /// For `CREATE TABLE AS`: the declared columns that the query lacks, then the query's, each as declared if it is.
    pub fn with_query_columns(mut self, fields: &[Field], order: &[Name], span: Span) -> Result<Self> {
        let column = |field: &Field| {
            let name = Name { text: field.name.clone(), span };
            Column { name, kind: ColumnKind::Physical(field.ty.clone()), comment: None }
        };
        let mut queried = Self { columns: fields.iter().map(column).collect(), ..Self::default() };
        if let [first, ..] = order {
            if order.len() != fields.len() {
                return Err(Error::invalid("the list must name every column of the query").at(first.span));
            }
            queried.columns =
                order.iter().map(|name| Ok(queried.columns[queried.position(name)?].clone())).collect::<Result<_>>()?;
        }
        for declared in std::mem::take(&mut self.columns) {
            match queried.find(&declared.name) {
                Some(position) => queried.columns[position] = declared,
                None => self.columns.push(declared),
            }
        }
        self.columns.extend(queried.columns);
        Ok(self)
    }

    pub fn alter(mut self, change: TableChange) -> Result<Self> {
        let missing = |what| Err(Error::invalid(format!("the table has no {what}")));
        match change {
            TableChange::Add(elements) => elements.into_iter().try_for_each(|element| self.put(element, false))?,
            TableChange::Modify(elements) => elements.into_iter().try_for_each(|element| self.put(element, true))?,
            TableChange::DropColumns(names) => {
                for name in &names {
                    self.columns.remove(self.position(name)?);
                }
                names.iter().try_for_each(|name| self.check_unused(name))?;
            }
            TableChange::DropPrimaryKey(name) => match (self.primary_key.take(), name) {
                (None, _) => return missing("primary key".into()),
                (Some(key), Some(name)) if key.constraint_name() != name.text => {
                    return missing(format!("constraint \"{}\"", name.text));
                }
                _ => {}
            },
            TableChange::DropWatermark if self.watermark.is_none() => return missing("watermark".into()),
            TableChange::DropWatermark => self.watermark = None,
            TableChange::RenameColumn(old, new) => {
                let position = self.position(&old)?;
                let in_key = self.primary_key.iter_mut().flat_map(|key| &mut key.columns);
                in_key.filter(|name| name.text == old.text).for_each(|name| *name = new.clone());
                self.check_unused(&old)?;
                self.columns[position].name = new;
            }
            TableChange::Set(options) => return self.with_options(options),
            TableChange::Reset(keys) => {
                if let Some(key) = keys.iter().find(|key| key.text == "connector") {
                    return Err(Error::invalid("the option \"connector\" cannot be reset").at(key.span));
                }
                let old = self.options.clone();
                self.options.retain(|option, _| keys.iter().all(|key| key.text != *option));
                sealed::check(&old, &self.options)?;
            }
        }
        Ok(self)
    }

    /// Adds an element or, if it `must_exist`, replaces one.
    fn put(&mut self, element: Element, must_exist: bool) -> Result<()> {
        let (what, span, existed) = match element {
            Element::Watermark(new) => ("a watermark".into(), new.column.span, self.watermark.replace(new).is_some()),
            Element::PrimaryKey(new) => {
                ("a primary key".into(), new.columns[0].span, self.primary_key.replace(new).is_some())
            }
            Element::Column(mut column, place) => {
                let old = if must_exist { Some(self.position(&column.name)?) } else { self.find(&column.name) };
                column.comment = column.comment.or(old.and_then(|old| self.columns.remove(old).comment));
                let position = match place {
                    Some(Position::First) => 0,
                    Some(Position::After(name)) => self.position(&name)? + 1,
                    None => old.unwrap_or(self.columns.len()),
                };
                let found = (format!("a column \"{}\"", column.name.text), column.name.span, old.is_some());
                self.columns.insert(position, column);
                found
            }
        };
        match (existed, must_exist) {
            (true, false) => {
                Err(Error::invalid(format!("the table already has {what}")).with_hint("use MODIFY").at(span))
            }
            (false, true) => {
                Err(Error::invalid(format!("the table does not have {what}")).with_hint("use ADD").at(span))
            }
            _ => Ok(()),
        }
    }

    fn check_unused(&self, name: &Name) -> Result<()> {
        let is_it = |other: &Name| other.text == name.text;
        let reads =
            |expr: &ast::Expr| expr.any(&|part| matches!(&part.kind, ExprKind::Path(path) if is_it(&path.0[0])));
        let computed =
            self.columns.iter().find(|column| matches!(&column.kind, ColumnKind::Computed(expr) if reads(&expr.tree)));
        let user = if let Some(column) = computed {
            format!("the computed column \"{}\"", column.name.text)
        } else if self.watermark.as_ref().is_some_and(|mark| is_it(&mark.column) || reads(&mark.expr.tree)) {
            "the watermark".into()
        } else if self.primary_key.iter().flat_map(|key| &key.columns).any(is_it) {
            "the primary key".into()
        } else if self.partition_keys.iter().any(is_it) {
            "PARTITIONED BY".into()
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("column \"{}\" is used by {user}", name.text)).at(name.span))
    }
}

impl crate::syntax::command::PrimaryKey {
    pub fn constraint_name(&self) -> String {
        let columns = self.columns.iter().map(|column| column.text.as_str());
        self.name.clone().unwrap_or_else(|| std::iter::once("PK").chain(columns).collect::<Vec<_>>().join("_"))
    }
}

/// `None` for a physical column, which `LIKE` always takes.
fn feature_of(column: &Column) -> Option<Feature> {
    match column.kind {
        ColumnKind::Physical(_) => None,
        ColumnKind::Metadata { .. } => Some(Feature::Metadata),
        ColumnKind::Computed(_) => Some(Feature::Generated),
    }
}
