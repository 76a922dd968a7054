//! `CREATE`, `ALTER` and `DROP`.

use freshet_data::{Error, Result};
use freshet_plan::secret::is_secret;
use sqlparser::tokenizer::Token;

use super::ast::{Name, Path};
use super::command::{
    Column, ColumnKind, Command, CreateTable, CreateView, Ddl, Element, Feature, IfExists, Job, Like, Merge,
    ObjectKind, Options, Position, PrimaryKey, TableChange, TableDefinition, Watermark,
};
use super::cursor::Cursor;
use super::dialect::unsupported;

impl Cursor<'_, '_> {
    pub fn ddl(&mut self) -> Result<Option<Command>> {
        let start = self.here();
        let Some(verb) = self.eat_any(&["CREATE OR REPLACE", "CREATE OR ALTER", "CREATE", "REPLACE", "ALTER", "DROP"])
        else {
            return Ok(None);
        };
        let temporary = verb != "ALTER" && self.eat("TEMPORARY");
        if let Some(ddl) = self.function_ddl(verb, temporary, start)? {
            return Ok(Some(Command::Ddl(ddl)));
        }
        if let Some(kind) = self.eat_any(&["MODEL", "MATERIALIZED TABLE", "CONNECTION"]) {
            return Err(unsupported(format!("{verb} {kind}")).at(self.since(start)));
        }
        let kinds: &[_] = match verb {
            "REPLACE" => &["TABLE"],
            "CREATE OR ALTER" => &["MATERIALIZED TABLE"],
            "ALTER" => &["TABLE", "VIEW", "DATABASE"],
            "CREATE" | "DROP" if !temporary => &["TABLE", "VIEW", "DATABASE", "CATALOG"],
            _ => &["TABLE", "VIEW"],
        };
        let kind = self.expect_any(kinds)?;
        let if_exists = match verb {
            "ALTER" => return self.alter(kind).map(|ddl| Some(Command::Ddl(ddl))),
            "DROP" => return self.drop(kind, temporary).map(|ddl| Some(Command::Ddl(ddl))),
            "CREATE" if self.eat("IF NOT EXISTS") => IfExists::Keep,
            "CREATE" => IfExists::Fail,
            "REPLACE" => IfExists::MustReplace,
            _ => IfExists::Replace,
        };
        let if_not_exists = if_exists == IfExists::Keep;
        Ok(Some(Command::Ddl(match kind {
            "TABLE" => return self.create_table(temporary, if_exists).map(Some),
            "VIEW" => {
                let path = self.path()?;
                let columns = if self.sees("(") { self.bracketed(Self::name)? } else { Vec::new() };
                let comment = self.comment()?;
                self.expect("AS")?;
                let query = self.written(Self::query)?;
                Ddl::CreateView(CreateView { path, temporary, if_exists, columns, comment, query })
            }
            "DATABASE" => {
                let path = self.path()?;
                self.comment()?;
                self.with_options()?;
                Ddl::CreateDatabase { path, if_not_exists }
            }
            _ => {
                let name = self.name()?;
                self.comment()?;
                Ddl::CreateCatalog { name, options: self.with_options()?, if_not_exists }
            }
        })))
    }

    fn comment(&mut self) -> Result<Option<String>> {
        self.after("COMMENT", Self::text)
    }

    fn with_options(&mut self) -> Result<Options> {
        Ok(self.after("WITH", Self::options)?.unwrap_or_default())
    }

    /// Of a key that is given twice, the last value counts.
    fn options(&mut self) -> Result<Options> {
        if self.eat("( )") {
            return Ok(Options::new());
        }
        let options = self.bracketed(|cursor| {
            let key = cursor.string()?;
            cursor.expect("=")?;
            let value = cursor.text();
            // The usual error would repeat the word, which is the secret or a part of it.
            if is_secret(&key.text) && matches!(cursor.token(0), Token::Word(_) | Token::Number(..)) {
                let error = Error::invalid(format!("the option \"{}\" needs one text in single quotes", key.text));
                return Err(error.with_hint("write a quote inside it twice").at(cursor.here()));
            }
            Ok((key.text, (value?, key.span)))
        })?;
        Ok(options.into_iter().collect())
    }

    fn create_table(&mut self, temporary: bool, if_exists: IfExists) -> Result<Command> {
        let path = self.path()?;
        let mut table = TableDefinition::default();
        let (mut column_order, mut like) = (Vec::new(), None);
        if self.sees("(") && super::cursor::symbol(self.token(2)).is_some_and(|next| next == "," || next == ")") {
            column_order = self.bracketed(Self::name)?;
        } else if self.sees("(") {
            self.bracketed(|cursor| {
                if cursor.eat("LIKE") {
                    like = Some(cursor.like()?);
                    return Ok(());
                }
                cursor.element(false)?.into_iter().try_for_each(|element| declare(&mut table, element))
            })?;
        }
        table.comment = self.comment()?;
        if self.sees("DISTRIBUTED") {
            return Err(unsupported("DISTRIBUTED").with_hint("no connector has buckets").at(self.here()));
        }
        table.partition_keys = self.after("PARTITIONED BY", |cursor| cursor.bracketed(Self::name))?.unwrap_or_default();
        table.options = self.with_options()?;
        let like = if like.is_some() { like } else { self.after("LIKE", Self::like)? };
        let query = if like.is_some() { None } else { self.after("AS", |cursor| cursor.written(Self::query))? };
        if query.is_none() {
            if let Some(column) = column_order.first() {
                return Err(Error::invalid(format!("column \"{}\" needs a type", column.text)).at(column.span));
            }
            if matches!(if_exists, IfExists::Replace | IfExists::MustReplace) {
                return Err(self.expected("AS and a query").with_hint("to declare a table anew, DROP it first"));
            }
        }
        let create = Box::new(CreateTable { path, temporary, if_exists, table, column_order, like });
        Ok(match query {
            Some(query) => Command::Job(Job::CreateTableAs(create, query)),
            None => Command::Ddl(Ddl::CreateTable(create)),
        })
    }

    fn like(&mut self) -> Result<Like> {
        let mut like = Like { table: self.path()?, rules: Vec::new() };
        if !self.eat("(") {
            return Ok(like);
        }
        while !self.eat(")") {
            let merge = match self.expect_any(&["INCLUDING", "EXCLUDING", "OVERWRITING"])? {
                "INCLUDING" => Merge::Including,
                "EXCLUDING" => Merge::Excluding,
                _ => Merge::Overwriting,
            };
            let features =
                ["GENERATED", "METADATA", "OPTIONS", "WATERMARKS", "ALL", "CONSTRAINTS", "DISTRIBUTION", "PARTITIONS"];
            let place = self.here();
            let feature = match self.expect_any(&features[..if merge == Merge::Overwriting { 4 } else { 8 }])? {
                "GENERATED" => Some(Feature::Generated),
                "METADATA" => Some(Feature::Metadata),
                "OPTIONS" => Some(Feature::Options),
                "WATERMARKS" => Some(Feature::Watermarks),
                "CONSTRAINTS" => Some(Feature::Constraints),
                "DISTRIBUTION" => Some(Feature::Distribution),
                "PARTITIONS" => Some(Feature::Partitions),
                _ => None,
            };
            if like.rules.iter().any(|(_, earlier)| *earlier == feature) {
                return Err(Error::invalid("LIKE already has a rule for this").at(place));
            }
            like.rules.push((merge, feature));
        }
        Ok(like)
    }

    /// One item, which is two elements if it is a column that says it is the primary key.
    fn element(&mut self, positioned: bool) -> Result<Vec<Element>> {
        if self.eat("WATERMARK FOR") {
            let column = self.top_level_column()?;
            self.expect("AS")?;
            return Ok(vec![Element::Watermark(Watermark { column, expr: self.written(Self::expr)? })]);
        }
        if let Some(key) = self.primary_key(None)? {
            return Ok(vec![Element::PrimaryKey(key)]);
        }
        let name = self.top_level_column()?;
        let kind = if self.eat("AS") {
            ColumnKind::Computed(self.written(Self::expr)?)
        } else {
            let ty = self.column_type()?;
            if self.eat("METADATA") {
                ColumnKind::Metadata { ty, key: self.after("FROM", Self::text)?, is_virtual: self.eat("VIRTUAL") }
            } else {
                ColumnKind::Physical(ty)
            }
        };
        let key = self.primary_key(Some(&name))?;
        let comment = self.comment()?;
        let position = match positioned.then(|| self.eat_any(&["FIRST", "AFTER"])).flatten() {
            Some("FIRST") => Some(Position::First),
            Some(_) => Some(Position::After(self.name()?)),
            None => None,
        };
        let column = Element::Column(Column { name, kind, comment }, position);
        Ok(std::iter::once(column).chain(key.map(Element::PrimaryKey)).collect())
    }

    fn top_level_column(&mut self) -> Result<Name> {
        match self.path()? {
            Path(mut names) if names.len() == 1 => Ok(names.remove(0)),
            path => Err(unsupported("a field of a row in place of a column").at(path.span())),
        }
    }

    fn primary_key(&mut self, column: Option<&Name>) -> Result<Option<PrimaryKey>> {
        let start = self.here();
        let name = self.after("CONSTRAINT", Self::name)?.map(|name| name.text);
        if self.sees("UNIQUE (") || self.sees("UNIQUE") && (column.is_some() || name.is_some()) {
            return Err(unsupported("UNIQUE").with_hint("declare a PRIMARY KEY").at(self.here()));
        }
        if name.is_none() && !self.sees("PRIMARY KEY") {
            return Ok(None);
        }
        self.expect("PRIMARY KEY")?;
        let columns = column.map_or_else(|| self.bracketed(Self::name), |column| Ok(vec![column.clone()]))?;
        if !self.eat("NOT ENFORCED") {
            let error = Error::invalid("a primary key cannot be enforced, since the data is kept elsewhere");
            return Err(error.with_hint("add NOT ENFORCED").at(self.since(start)));
        }
        Ok(Some(PrimaryKey { name, columns }))
    }

    fn alter(&mut self, kind: &str) -> Result<Ddl> {
        let if_exists = kind == "TABLE" && self.eat("IF EXISTS");
        let path = self.path()?;
        let actions: &[_] = match kind {
            "DATABASE" => return self.expect("SET").and_then(|()| self.options()).map(|_| Ddl::AlterDatabase(path)),
            "VIEW" => &["RENAME TO", "AS"],
            _ => &["ADD", "MODIFY", "DROP", "RENAME TO", "RENAME", "SET", "RESET"],
        };
        for action in ["ADD", "MODIFY", "DROP"] {
            for part in ["PARTITION", "IF NOT EXISTS PARTITION", "IF EXISTS PARTITION", "DISTRIBUTION"] {
                self.refuse(&format!("{action} {part}"))?;
            }
        }
        let change = match self.expect_any(actions)? {
            "AS" => return Ok(Ddl::AlterView { path, query: self.written(Self::query)? }),
            "RENAME TO" => {
                let kind = if kind == "VIEW" { ObjectKind::View } else { ObjectKind::Table };
                return Ok(Ddl::Rename { kind, path, to: self.path()?, if_exists });
            }
            "RENAME" => {
                let old = self.top_level_column()?;
                self.expect("TO")?;
                TableChange::RenameColumn(old, self.top_level_column()?)
            }
            "SET" => TableChange::Set(self.options()?),
            "RESET" => TableChange::Reset(self.bracketed(Self::string)?),
            "DROP" => match self.eat_any(&["PRIMARY KEY", "CONSTRAINT", "WATERMARK"]) {
                Some("PRIMARY KEY") => TableChange::DropPrimaryKey(None),
                Some("CONSTRAINT") => TableChange::DropPrimaryKey(Some(self.name()?)),
                Some(_) => TableChange::DropWatermark,
                None => TableChange::DropColumns(self.one_or_bracketed(Self::top_level_column)?),
            },
            action => {
                let elements = self.one_or_bracketed(|cursor| cursor.element(true))?.into_iter().flatten().collect();
                if action == "ADD" { TableChange::Add(elements) } else { TableChange::Modify(elements) }
            }
        };
        Ok(Ddl::AlterTable { path, change, if_exists })
    }

    fn drop(&mut self, kind: &str, temporary: bool) -> Result<Ddl> {
        let if_exists = self.eat("IF EXISTS");
        Ok(match kind {
            "CATALOG" => Ddl::DropCatalog { name: self.name()?, if_exists },
            "DATABASE" => {
                let path = self.path()?;
                Ddl::DropDatabase {
                    path,
                    if_exists,
                    cascade: self.eat_any(&["RESTRICT", "CASCADE"]) == Some("CASCADE"),
                }
            }
            "VIEW" => Ddl::Drop { kind: ObjectKind::View, path: self.path()?, temporary, if_exists },
            _ => Ddl::Drop { kind: ObjectKind::Table, path: self.path()?, temporary, if_exists },
        })
    }
}

fn declare(table: &mut TableDefinition, element: Element) -> Result<()> {
    let (what, earlier) = match element {
        Element::Column(column, _) => {
            table.columns.push(column);
            return Ok(());
        }
        Element::Watermark(watermark) => ("watermark", table.watermark.replace(watermark).map(|old| old.column.span)),
        Element::PrimaryKey(key) => ("primary key", table.primary_key.replace(key).map(|old| old.columns[0].span)),
    };
    earlier.map_or(Ok(()), |span| Err(Error::invalid(format!("a table has at most one {what}")).at(span)))
}
