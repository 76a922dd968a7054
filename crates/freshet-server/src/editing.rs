//! What an editor asks while SQL is being typed: what is wrong with it, and what could be written next.

use axum::Json;
use freshet_api::{Checked, CheckedStatement, ColumnWords, Problem, Script, Span, StatementKind, TableWords, Words};
use freshet_sql::{ListedColumn, ListedObject, Mistakes, Outcome, short_name};
use utoipa_axum::routes;

use crate::refusal::Answer;
use crate::routes::Routes;
use crate::term::Term;

pub fn routes() -> Routes {
    // Planning may ask a `jdbc` catalog's server, with the cluster's secrets.
    Routes::new().developer(routes!(check_script)).developer(routes!(list_words)).viewer(routes!(list_built_in_words))
}

/// Finds a script's mistakes, and stops at the 100th. It runs nothing, and answers 200 whatever it finds.
#[utoipa::path(post, path = "/check", tag = "sql", request_body = Script, responses((status = OK, body = Checked)))]
async fn check_script(term: Term, Json(script): Json<Script>) -> Answer<Checked> {
    let checking = term.planner.in_session(script, |mut session, sql| {
        let (mut checked, mut mistakes) = (Checked::default(), Mistakes::default());
        for statement in freshet_sql::split(sql)? {
            let kind = match session.execute(&statement) {
                Ok(Outcome::Done) => StatementKind::Definition,
                Ok(Outcome::Rows(_)) => StatementKind::Shown,
                Ok(Outcome::Job(graph)) if graph.has_result() => StatementKind::Query,
                Ok(Outcome::Job(_)) => StatementKind::Insert,
                Err(error) => {
                    mistakes.add(&error);
                    StatementKind::Mistake
                }
            };
            checked.warnings.extend(session.warnings().iter().cloned().map(Problem::from));
            let span = statement.span();
            let parameters = freshet_sql::parameter_names(statement.text()).into_iter().map(Into::into).collect();
            checked.statements.push(CheckedStatement {
                span: Span { start: span.start, end: span.end },
                kind,
                parameters,
            });
            if mistakes.are_enough() {
                break;
            }
        }
        checked.mistakes.extend(mistakes.into_errors().map(Problem::from));
        Ok(checked)
    });
    Ok(Json(checking.await?))
}

/// The words that could be used after a script. Its statements that have mistakes are passed over.
#[utoipa::path(post, path = "/words", tag = "sql", request_body = Script, responses((status = OK, body = Words)))]
async fn list_words(term: Term, Json(script): Json<Script>) -> Answer<Words> {
    let listing = term.planner.in_session(script, |mut session, sql| {
        freshet_sql::split(sql)?.iter().for_each(|statement| drop(session.execute(statement)));
        let (listing, mut words) = (session.listing()?, built_in());
        words.functions.extend(listing.functions.into_iter().map(|function| function.name));
        Ok(Words { tables: listing.objects.into_iter().map(table_words).collect(), ..words })
    });
    Ok(Json(listing.await?))
}

/// The words of the language itself.
#[utoipa::path(get, path = "/words", tag = "sql", responses((status = OK, body = Words)))]
async fn list_built_in_words() -> Json<Words> {
    Json(built_in())
}

fn built_in() -> Words {
    Words {
        keywords: freshet_sql::keywords().map(Into::into).collect(),
        functions: freshet_sql::function_names().into_iter().map(Into::into).collect(),
        tables: Vec::new(),
    }
}

fn table_words(ListedObject { name, columns, mut options, .. }: ListedObject) -> TableWords {
    let column = |ListedColumn { name, ty, extras, .. }| ColumnWords {
        sql: short_name(std::slice::from_ref(&name)),
        name,
        ty: ty.map(|ty| ty.kind.to_string()),
        physical: extras.is_none(),
    };
    let (sql, [.., name]) = (short_name(&name), name);
    TableWords { name, sql, connector: options.remove("connector"), columns: columns.into_iter().map(column).collect() }
}
