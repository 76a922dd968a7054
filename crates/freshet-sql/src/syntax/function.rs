//! `CREATE FUNCTION` and `DROP FUNCTION`.

use freshet_data::{Error, Field, Result, Span, SqlType, TypeKind};

use super::ast::{Expr, Name};
use super::command::{Ddl, IfExists};
use super::cursor::Cursor;
use super::dialect::unsupported;

#[derive(Debug)]
pub struct CreateFunction {
    /// In upper case, as in a call.
    pub name: Name,
    pub temporary: bool,
    pub if_exists: IfExists,
    pub kind: FunctionKind,
    pub parameters: Vec<(Name, TypeKind)>,
    /// For a table function, an array of its rows.
    pub returns: Option<(TypeKind, Span)>,
    pub deterministic: bool,
    pub sees_nulls: Option<bool>,
    pub body: FunctionBody,
    /// The whole statement.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    Scalar,
    Table,
    Aggregate,
}

#[derive(Debug)]
pub enum FunctionBody {
    Sql(Expr),
    Wasm { export: Name, file: Name },
}

pub const INSTEAD: &str = "write the function in SQL, or compile it to WebAssembly: see docs/user-functions.md";

const FOREIGN_LANGUAGES: [&str; 3] = ["JAVA", "SCALA", "PYTHON"];

impl Cursor<'_, '_> {
    /// What follows `verb` and any `TEMPORARY`, if it is about a function. `SYSTEM` changes nothing.
    pub fn function_ddl(&mut self, verb: &str, temporary: bool, start: Span) -> Result<Option<Ddl>> {
        let phrases = ["FUNCTION", "SYSTEM FUNCTION", "AGGREGATE FUNCTION", "SYSTEM AGGREGATE FUNCTION"];
        let Some(phrase) = self.eat_any(&phrases) else { return Ok(None) };
        let if_exists = match verb {
            "DROP" => {
                let if_exists = self.eat("IF EXISTS");
                return Ok(Some(Ddl::DropFunction { name: self.function_name()?, temporary, if_exists }));
            }
            "CREATE" if self.eat("IF NOT EXISTS") => IfExists::Keep,
            "CREATE" => IfExists::Fail,
            "CREATE OR REPLACE" => IfExists::Replace,
            _ => {
                let error = unsupported(format!("{verb} FUNCTION")).with_hint("write CREATE OR REPLACE FUNCTION");
                return Err(error.at(self.since(start)));
            }
        };
        let kind = if phrase.contains("AGGREGATE") { FunctionKind::Aggregate } else { FunctionKind::Scalar };
        let create = CreateFunction { temporary, ..self.create_function(kind, if_exists, start)? };
        Ok(Some(Ddl::CreateFunction(create.into())))
    }

    pub fn function_name(&mut self) -> Result<Name> {
        let path = self.path()?;
        if path.0.len() > 1 && !self.sees("AS") {
            let error = unsupported("a function of a catalog").with_hint("leave out the catalog and the database");
            return Err(error.at(path.span()));
        }
        Ok(Name { text: path.last().text.to_uppercase(), span: path.span() })
    }

    fn create_function(&mut self, mut kind: FunctionKind, if_exists: IfExists, start: Span) -> Result<CreateFunction> {
        let name = self.function_name()?;
        if self.eat("AS") {
            self.text()?;
            let language = self.after("LANGUAGE", Self::language)?.unwrap_or("JAVA");
            let error = || Error::invalid("a function needs a list of parameters, in brackets after its name");
            return Err(check_language(language).err().unwrap_or_else(error).at(self.since(start)));
        }
        let parameter = |cursor: &mut Self| Ok((cursor.name()?, cursor.value_type()?));
        let parameters = if self.eat("( )") { Vec::new() } else { self.bracketed(parameter)? };
        let place = self.here();
        let returns = if kind == FunctionKind::Scalar && self.eat("RETURNS TABLE") {
            kind = FunctionKind::Table;
            let columns = self.bracketed(|cursor| Ok((cursor.name()?, cursor.column_type()?)))?;
            Some(rows_of(columns)?)
        } else if self.sees("RETURNS NULL ON") {
            None
        } else {
            self.after("RETURNS", Self::value_type)?
        };
        let returns = returns.map(|kind| (kind, self.since(place)));

        let (mut deterministic, mut sees_nulls, mut language) = (false, None, "SQL");
        let clauses =
            ["LANGUAGE", "DETERMINISTIC", "NOT DETERMINISTIC", "CALLED ON NULL INPUT", "RETURNS NULL ON NULL INPUT"];
        while let Some(clause) = self.eat_any(&clauses) {
            match clause {
                "LANGUAGE" => language = self.language()?,
                "DETERMINISTIC" | "NOT DETERMINISTIC" => deterministic = clause == "DETERMINISTIC",
                _ => sees_nulls = Some(clause.starts_with("CALLED")),
            }
        }
        check_language(language).map_err(|error| error.at(self.since(start)))?;
        let body = if language == "SQL" {
            self.expect("RETURN")?;
            FunctionBody::Sql(self.expr()?)
        } else {
            self.expect("AS")?;
            let export = self.string()?;
            self.expect("USING FILE")?;
            FunctionBody::Wasm { export, file: self.string()? }
        };
        let text = self.flink.text(self.since(start)).to_owned();
        Ok(CreateFunction {
            name,
            temporary: false,
            if_exists,
            kind,
            parameters,
            returns,
            deterministic,
            sees_nulls,
            body,
            text,
        })
    }

    fn language(&mut self) -> Result<&'static str> {
        self.eat_any(&FOREIGN_LANGUAGES).map_or_else(|| self.expect_any(&["SQL", "WASM"]), Ok)
    }

    fn value_type(&mut self) -> Result<TypeKind> {
        let start = self.here();
        match self.column_type()? {
            SqlType { kind, nullable: true } => Ok(kind),
            _ => Err(Error::invalid("a function's parameter or result cannot be NOT NULL").at(self.since(start))),
        }
    }
}

fn check_language(language: &str) -> Result<()> {
    if !FOREIGN_LANGUAGES.contains(&language) {
        return Ok(());
    }
    let language = format!("{}{}", &language[..1], language[1..].to_lowercase());
    Err(unsupported(format!("a function in {language}")).with_hint(INSTEAD))
}

fn rows_of(columns: Vec<(Name, SqlType)>) -> Result<TypeKind> {
    crate::binder::check_distinct("column", columns.iter().map(|(name, _)| name))?;
    let row = TypeKind::Row(columns.into_iter().map(|(name, ty)| Field::new(name.text, ty)).collect());
    Ok(TypeKind::Array(row.not_null().into()))
}
