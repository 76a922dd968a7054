//! What a statement in the binlog does to tables. Only its first words and its names are understood.

use std::sync::LazyLock;

use regex::Regex;

use crate::database::TableName;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// Its columns stay in their places, though their types may change and more may follow.
    Altered,
    /// Its columns may be in any order now.
    Reshaped,
    /// This statement took rows away.
    Emptied(&'static str),
    /// Rows came or went with a name.
    Renamed,
    /// Rows were changed, and only the statement was logged.
    Written,
}

/// A comment, a string, a dotted name, or the start of a comment that the server runs.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let name = r#"(`(?:[^`]|``)*`|"(?:[^"]|"")*"|[\w$]+)"#;
    let skipped = r"/\*M?!\d*|/\*.*?\*/|(?:#|--\s)[^\n]*|'(?:[^'\\]|\\.)*'";
    Regex::new(&format!(r"(?s){skipped}|{name}(?:\s*\.\s*{name})?")).expect("a valid pattern")
});

/// What an `ALTER TABLE` can drop besides a column.
const OTHER_PARTS: [&str; 7] = ["INDEX", "KEY", "PRIMARY", "FOREIGN", "CONSTRAINT", "CHECK", "DEFAULT"];

struct Word {
    /// In upper case, and with any quotes.
    written: String,
    table: TableName,
}

fn unquoted(name: &str) -> String {
    let quote = name.get(..1).filter(|quote| ["`", "\""].contains(quote));
    quote.map_or_else(|| name.into(), |quote| name[1..name.len() - 1].replace(&quote.repeat(2), quote))
}

/// Those that tell what the statement does, and whether it has `IGNORE`.
fn words(statement: &str, database: &str) -> (Vec<Word>, bool) {
    let word = |found: regex::Captures<'_>| {
        let first = unquoted(found.get(1)?.as_str());
        let table = match found.get(2) {
            Some(name) => TableName { schema: first, name: unquoted(name.as_str()) },
            None => TableName { schema: database.into(), name: first },
        };
        Some(Word { written: found[0].to_uppercase(), table })
    };
    let mut words: Vec<_> = TOKEN.captures_iter(statement).filter_map(word).collect();
    // MariaDB's SET STATEMENT ... FOR comes before the statement itself.
    if words.first().is_some_and(|word| word.written == "SET") {
        words.drain(..words.iter().position(|word| word.written == "FOR").map_or(0, |at| at + 1));
    }
    let ignores = words.iter().take(3).any(|word| word.written == "IGNORE");
    words.retain(|word| {
        !["IF", "NOT", "EXISTS", "ONLINE", "IGNORE", "TO", "RESTRICT", "CASCADE"].contains(&word.written.as_str())
    });
    (words, ignores)
}

/// The columns that an `ALTER TABLE` names to change, each with whether it drops it or gives it another name.
pub(super) fn changed_columns(statement: &str) -> Vec<(String, bool)> {
    let mut words = words(statement, "").0;
    if words.first().is_none_or(|word| word.written != "ALTER") {
        return Vec::new();
    }
    words.retain(|word| word.written != "COLUMN");
    let is_column = |word: &Word| !OTHER_PARTS.contains(&word.written.as_str());
    let changed = |at: usize| {
        let name = &words.get(at + 1).filter(|word| is_column(word))?.table.name;
        let goes = match words[at].written.as_str() {
            "MODIFY" => false,
            "DROP" => true,
            "CHANGE" | "RENAME" => !words.get(at + 2)?.table.name.eq_ignore_ascii_case(name),
            _ => return None,
        };
        Some((name.clone(), goes))
    };
    (3..words.len()).filter_map(changed).collect()
}

/// `database` is the session's. A table with an empty name stands for all those of a database.
pub(super) fn effects(statement: &str, database: &str) -> Vec<(TableName, Effect)> {
    let (words, ignores) = words(statement, database);
    let written: Vec<_> = words.iter().map(|word| word.written.as_str()).collect();
    let of = |first: usize, count: usize, effect| -> Vec<_> {
        words.iter().skip(first).take(count).map(|word| (word.table.clone(), effect)).collect()
    };
    match &written[..] {
        ["TRUNCATE", "TABLE", _, ..] => of(2, 1, Effect::Emptied("TRUNCATE")),
        ["TRUNCATE", ..] => of(1, 1, Effect::Emptied("TRUNCATE")),
        ["DROP", "TABLE" | "TABLES", ..] => of(2, usize::MAX, Effect::Emptied("DROP TABLE")),
        ["DROP", "DATABASE" | "SCHEMA", _] => {
            vec![(
                TableName { schema: words[2].table.name.clone(), name: String::new() },
                Effect::Emptied("DROP DATABASE"),
            )]
        }
        ["CREATE", "OR", "REPLACE", "TABLE", ..] => of(4, 1, Effect::Emptied("CREATE OR REPLACE TABLE")),
        ["CREATE", "TABLE", ..] => of(2, 1, Effect::Reshaped),
        ["RENAME", "TABLE" | "TABLES", ..] => of(2, usize::MAX, Effect::Renamed),
        ["ALTER", "TABLE", _, rest @ ..] => {
            let renames = |pair: &[&str]| pair[0] == "RENAME" && !["COLUMN", "INDEX", "KEY"].contains(&pair[1]);
            let empties = |pair: &[&str]| {
                matches!(
                    pair,
                    ["DROP" | "TRUNCATE" | "EXCHANGE" | "CONVERT", "PARTITION"]
                        | ["DISCARD" | "IMPORT", _]
                        | ["CONVERT", "TABLE"]
                )
            };
            let moves = |pair: &[&str]| match pair {
                ["DROP", part] if OTHER_PARTS.contains(part) => false,
                _ => ["DROP", "CHANGE", "RENAME", "AFTER"].contains(&pair[0]) || pair[1] == "FIRST",
            };
            match rest.windows(2).position(renames) {
                Some(at) => {
                    [of(2, 1, Effect::Renamed), of(at + 4 + usize::from(rest[at + 1] == "AS"), 1, Effect::Renamed)]
                        .concat()
                }
                // With IGNORE, MariaDB drops the rows that break a new constraint.
                None if ignores || rest.windows(2).any(empties) => {
                    let other = rest.iter().position(|word| *word == "TABLE").map(|at| at + 4);
                    [2].into_iter().chain(other).flat_map(|at| of(at, 1, Effect::Emptied("ALTER TABLE"))).collect()
                }
                None => of(2, 1, if rest.windows(2).any(moves) { Effect::Reshaped } else { Effect::Altered }),
            }
        }
        ["INSERT" | "REPLACE", "INTO", ..] => of(2, 1, Effect::Written),
        ["INSERT" | "REPLACE" | "UPDATE" | "DELETE" | "LOAD", rest @ ..] => of(
            1,
            rest.iter().take_while(|word| !["SET", "WHERE", "VALUES", "SELECT"].contains(word)).count(),
            Effect::Written,
        ),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_are_told_by_their_words() {
        for (statement, expected) in [
            ("/* why */ truncate `a``b`", "d.a`b Emptied(\"TRUNCATE\")"),
            (
                "DROP TABLE IF EXISTS `x`.`é`,b /* generated by server */",
                "x.é Emptied(\"DROP TABLE\"), d.b Emptied(\"DROP TABLE\")",
            ),
            ("DROP /*!40005 TEMPORARY */ TABLE IF EXISTS `t`", ""),
            ("drop database x", "x. Emptied(\"DROP DATABASE\")"),
            ("ALTER TABLE t ADD `after` INT COMMENT 'drop it', DROP INDEX i", "d.t Altered"),
            ("alter table x . t add c int first", "x.t Reshaped"),
            ("SET STATEMENT lock_wait_timeout=1 FOR ALTER TABLE t RENAME COLUMN a TO b", "d.t Reshaped"),
            ("ALTER TABLE t RENAME TO u", "d.t Renamed, d.u Renamed"),
            ("ALTER TABLE t DROP PARTITION p", "d.t Emptied(\"ALTER TABLE\")"),
            ("ALTER IGNORE TABLE t ADD UNIQUE (v)", "d.t Emptied(\"ALTER TABLE\")"),
            (
                "ALTER TABLE t EXCHANGE PARTITION p WITH TABLE u",
                "d.t Emptied(\"ALTER TABLE\"), d.u Emptied(\"ALTER TABLE\")",
            ),
            ("UPDATE t SET u = 1", "d.t Written"),
            ("CREATE INDEX i ON t (a)", ""),
        ] {
            let shown = |(table, effect): &(TableName, _)| format!("{}.{} {effect:?}", table.schema, table.name);
            assert_eq!(effects(statement, "d").iter().map(shown).collect::<Vec<_>>().join(", "), expected);
        }
    }
}
