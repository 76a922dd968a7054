//! What editors and previews need to know of SQL's words, without parsing.

use crate::Statement;
use crate::script::{Piece, pieces};

const KEYWORDS: &str = "\
    ADD AFTER ALL ALTER AND ANY ARRAY AS ASC BEGIN BETWEEN BIGINT BINARY BOOLEAN BY BYTES CASE CAST CATALOG \
    CATALOGS CHAR COMMENT CREATE CROSS CUBE CURRENT DATABASE DATABASES DATE DAY DECIMAL DEFINE DESC DESCRIBE \
    DESCRIPTOR DISTINCT DOUBLE DROP ELSE END ENFORCED EXCEPT EXCLUDING EXECUTE EXISTS EXPLAIN FALSE FETCH FILTER \
    FLOAT FOLLOWING FOR FROM FULL FUNCTION FUNCTIONS GROUP GROUPING HAVING HOUR IF IN INCLUDING INNER INSERT INT \
    INTEGER INTERSECT INTERVAL INTO IS JOIN KEY LANGUAGE LATERAL LEFT LIKE LIMIT MAP MATCH MATCH_RECOGNIZE \
    MEASURES METADATA MINUTE MODIFY MONTH MULTISET NATURAL NOT NULL NULLS OF OFFSET ON OPTIONS OR ORDER OUTER OVER \
    OVERWRITE PARTITION PARTITIONED PATTERN PRECEDING PRIMARY QUALIFY RANGE RENAME REPLACE RESET RETURN RETURNS \
    RIGHT ROLLUP ROW ROWS SECOND SELECT SESSION SET SHOW SMALLINT STATEMENT STRING SYSTEM_TIME TABLE TABLES \
    TEMPORARY THEN TIME TIMESTAMP TIMESTAMP_LTZ TINYINT TO TRUE TRY_CAST UNBOUNDED UNION UNNEST USE USING VALUES \
    VARBINARY VARCHAR VIEW VIEWS VIRTUAL WATERMARK WHEN WHERE WINDOW WITH YEAR";

/// The keywords and types that are worth completing, in order. Not all are reserved.
pub fn keywords() -> impl Iterator<Item = &'static str> {
    KEYWORDS.split(' ')
}

impl Statement {
    /// For a valid `CREATE TABLE` or `CREATE VIEW`: which of the two words it has, and the name as it is written.
    pub fn creates(&self) -> Option<(&'static str, String)> {
        let text = self.text();
        let spans: Vec<_> = pieces(text).filter(|(piece, _)| *piece != Piece::Blank).map(|(_, span)| span).collect();
        let word = |at: usize| spans.get(at).map_or("", |span| &text[span.start..span.end]);
        let is = |at, keyword: &str| word(at).eq_ignore_ascii_case(keyword);
        let at = (1..).find(|&at| !["OR", "REPLACE", "TEMPORARY"].iter().any(|keyword| is(at, keyword)))?;
        let kind = ["TABLE", "VIEW"].into_iter().find(|kind| is(0, "CREATE") && is(at, kind))?;
        let first = at + if is(at + 1, "IF") && is(at + 2, "NOT") { 4 } else { 1 };
        // A doubled backtick or a `$` makes one name several pieces.
        let goes_on = |&at: &usize| {
            let (before, this) = (word(at - 1), word(at));
            let joins = before == "$" || this == "$" || (before.ends_with('`') && this.starts_with('`'));
            before == "." || this == "." || (joins && spans[at - 1].end == spans[at].start)
        };
        Some((kind, std::iter::once(first).chain((first + 1..spans.len()).take_while(goes_on)).map(word).collect()))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_name_of_a_new_table_or_view_is_found() {
        for (sql, expected) in [
            ("create temporary table if not exists db . /* c */ `a``b`(n INT)", Some(("TABLE", "db.`a``b`"))),
            ("CREATE OR REPLACE VIEW a$b AS SELECT 1", Some(("VIEW", "a$b"))),
            ("CREATE TABLE `t`LIKE u", Some(("TABLE", "`t`"))),
            ("CREATE FUNCTION f AS 'g'", None),
            ("DROP TABLE t", None),
        ] {
            let created = crate::split(sql).unwrap()[0].creates();
            assert_eq!(created.as_ref().map(|(kind, name)| (*kind, name.as_str())), expected);
        }
    }
}
