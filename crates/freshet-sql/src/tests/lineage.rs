//! Where the values of written columns come from.

use expect_test::{Expect, expect};

use super::{run, session};
use crate::lineage::{Lineage, Source, Subject, Used};
use crate::short_name;

const MORE: &str = "
    CREATE TABLE items (name STRING, price INT, tax INT, gross AS price + tax, tags ARRAY<STRING>, shop STRING)
        WITH ('connector' = 'test');
    SET 'execution.runtime-mode' = 'batch';
";

pub fn described(lineage: &Lineage) -> String {
    let name = |used: &Used| match &used.like {
        Some(like) => format!("{} like {}", short_name(&used.name), short_name(like)),
        None => format!("{}{}", if used.shared { "shared " } else { "" }, short_name(&used.name)),
    };
    let source = |from: &Source| format!("{}.{}", short_name(&lineage.reads[from.read].table.name), from.column);
    let mut text = String::new();
    for read in &lineage.reads {
        text += &format!("reads {}: {}\n", name(&read.table), Vec::from_iter(read.columns.iter().cloned()).join(" "));
    }
    text.extend(lineage.views.iter().chain(&lineage.functions).map(|used| format!("uses {}\n", name(used))));
    for write in &lineage.writes {
        text += &format!("writes {}\n", name(&write.table));
        for (column, sources) in &write.columns {
            text +=
                &format!("  {column} <-{}\n", String::from_iter(sources.iter().map(|of| format!(" {}", source(of)))));
        }
        text.extend(write.conditions.iter().map(|(from, roles)| format!("  {roles:?} {}\n", source(from))));
    }
    text
}

fn lineage(script: &str) -> Lineage {
    let mut session = session();
    run(&mut session, &format!("{MORE}{script}")).unwrap();
    session.take_lineage()
}

fn check(query: &str, expected: Expect) {
    expected.assert_eq(&described(&lineage(&format!("CREATE TABLE out WITH ('connector' = 'test') AS {query}"))));
}

#[test]
fn values_are_told_from_conditions() {
    check(
        "SELECT item, SUM(qty * gross) FILTER (WHERE id > 0) AS total, COUNT(*) AS n FROM orders JOIN items ON item = name
         WHERE shop <> 'x' GROUP BY item, FLOOR(ts TO DAY)",
        expect![[r#"
            reads orders: id item qty ts
            reads items: gross name price shop tax
            writes out
              item <- orders.item
              total <- orders.id orders.qty items.gross items.price items.tax
              n <-
              {Group} orders.ts
              {Join} items.name
              {Filter} items.shop
        "#]],
    );
}

#[test]
fn subqueries_and_set_operations_are_followed() {
    check(
        "SELECT id, (SELECT MAX(price) FROM items WHERE name = o.item) AS top FROM orders o
         WHERE EXISTS (SELECT 1 FROM items WHERE tax = o.qty) UNION ALL SELECT tax, 0 FROM items",
        expect![[r#"
            reads orders: id item qty
            reads items: name price tax
            writes out
              id <- orders.id items.tax
              top <- items.price
              {Filter} orders.item
              {Filter} orders.qty
              {Filter} items.name
        "#]],
    );
    check(
        "SELECT item FROM orders EXCEPT ALL SELECT tag FROM items, UNNEST(tags) AS t (tag)",
        expect![[r#"
        reads orders: item
        reads items: tags
        writes out
          item <- orders.item items.tags
    "#]],
    );
}

#[test]
fn windows_rankings_and_patterns_are_followed() {
    check(
        "SELECT window_end, MAX(qty) AS most FROM TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '1' HOUR)
         GROUP BY window_start, window_end, ROLLUP(item)",
        expect![[r#"
            reads orders: item qty ts
            writes out
              window_end <- orders.ts
              most <- orders.qty
              {Group} orders.item
        "#]],
    );
    check(
        "SELECT LAG(qty) OVER (PARTITION BY item ORDER BY ts) AS before FROM orders ORDER BY id LIMIT 3",
        expect![[r#"
            reads orders: id item qty ts
            writes out
              before <- orders.qty
              {Order} orders.id
              {Group} orders.item
              {Order} orders.ts
        "#]],
    );
    check(
        "SELECT * FROM orders MATCH_RECOGNIZE (PARTITION BY item ORDER BY ts MEASURES SUM(A.id) AS ids
         PATTERN (A+ B) DEFINE A AS A.qty > 1, B AS B.qty < 1)",
        expect![[r#"
            reads orders: id item qty ts
            writes out
              item <- orders.item
              ids <- orders.id
              {Filter} orders.qty
              {Order} orders.ts
        "#]],
    );
}

#[test]
fn a_script_has_the_lineage_of_all_its_jobs() {
    let lineage = lineage(
        "CREATE FUNCTION twice(n INT) RETURN n * 2; CREATE FUNCTION four(n INT) RETURN twice(twice(n));
         CREATE VIEW big AS SELECT item, four(qty) AS n, id FROM orders WHERE id > 9;
         EXPLAIN SELECT * FROM items;
         INSERT INTO totals PARTITION (region = 'eu') SELECT item, n FROM big;
         INSERT INTO totals (region, item) SELECT item, 'x' FROM orders",
    );
    expect![[r#"
        reads orders: id item qty
        uses big
        uses FOUR
        uses TWICE
        writes totals
          item <- orders.item
          total <- orders.qty
          region <-
          {Filter} orders.id
        writes totals
          item <-
          total <-
          region <- orders.item
    "#]]
    .assert_eq(&described(&lineage));
    let about = |name: &str| Subject::find(name, lineage.names()).map(|subject| described(&lineage.about(&subject)));
    expect![[r#"
        reads orders: id item qty
        uses big
        uses FOUR
        uses TWICE
        writes totals
          total <- orders.qty
    "#]]
    .assert_eq(&about("default_database.`orders`.qty").unwrap());
    assert_eq!(about("twice").unwrap(), described(&lineage));
    assert_eq!(about("orders.qyt").unwrap_err().hint(), Some("did you mean \"qty\"?"));
    assert_eq!(about("ordrs.qty").unwrap_err().hint(), Some("did you mean \"orders\"?"));
}
