//! Edits that change what a column or a table means while it keeps its name, and those that only seem to.

use super::rig::{TABLES, check_all, job, net_changes, resume, write_tables};

const WIDE: &str = "CREATE TABLE wide (a STRING, b BIGINT, c BIGINT) WITH ('connector' = 'print');";
const TWO_SUMS: &str = "INSERT INTO wide SELECT product, SUM(price), MAX(price) FROM orders GROUP BY product";
const SHIPPED: &str =
    "SELECT o.product, SUM(o.price) FROM orders o JOIN parcels p ON o.customer = p.customer GROUP BY o.product";

/// Stops a job mid-stream, and gives the exit code and the report of a dry run of its edit.
fn report(query: &str, edits: &[(&str, &str)]) -> (Option<i32>, String) {
    let folder = tempfile::tempdir().unwrap();
    write_tables(folder.path());
    let script = format!("{TABLES}{WIDE}{query};");
    resume(folder.path(), &script, "state", 2, Some(60), &[]).succeeded();
    let edited = edits.iter().fold(script, |script, (old, new)| {
        assert!(script.contains(old), "{old:?} is not in {script}");
        script.replace(old, new)
    });
    let run = resume(folder.path(), &edited, "state", 2, None, &["--dry-run"]);
    (run.code, run.stdout + &run.stderr)
}

fn assert_refused(query: &str, edits: &[(&str, &str)], words: &str) {
    let (code, report) = report(query, edits);
    assert!(code == Some(2) && report.contains(words), "{edits:?}:\n{report}");
}

#[test]
fn a_sinks_column_cannot_take_the_values_of_another() {
    for values in ["MAX(price), SUM(price)", "SUM(price), SUM(price)", "SUM(price), SUM(price) * 2"] {
        assert_refused(TWO_SUMS, &[("SUM(price), MAX(price)", values)], "would keep retractions from matching");
    }
    assert_refused(
        "CREATE TABLE pairs (a INT, b INT, n BIGINT, PRIMARY KEY (a, b) NOT ENFORCED) WITH ('connector' = 'print');
         INSERT INTO pairs SELECT customer, price, COUNT(*) FROM orders GROUP BY customer, price",
        &[("SELECT customer, price", "SELECT price, customer")],
        "another primary key",
    );
}

#[test]
fn a_sinks_columns_can_be_reordered_and_renamed() {
    let reordered =
        [("b BIGINT, c BIGINT", "c BIGINT, b BIGINT"), ("SUM(price), MAX(price)", "MAX(price), SUM(price)")];
    for edits in [&reordered[..], &[("b BIGINT, c BIGINT", "c BIGINT, d BIGINT")]] {
        let (code, report) = report(TWO_SUMS, edits);
        assert!(code == Some(0) && report.lines().all(|line| !line.contains("from now on")), "{report}");
    }
}

#[test]
fn a_sink_in_another_place_gets_no_retractions_of_earlier_rows() {
    let folder = tempfile::tempdir().unwrap();
    write_tables(folder.path());
    let script = format!("{TABLES}{WIDE}{TWO_SUMS};").replace("('connector' = 'print')", "('connector' = 'blackhole')");
    resume(folder.path(), &script, "state", 2, Some(60), &[]).succeeded();

    let moved = script.replace("'blackhole'", "'print', 'print-identifier' = 'wide'");
    let run = resume(folder.path(), &moved, "state", 3, None, &[]).succeeded();
    assert!(run.stderr.contains("starts empty  the insert into table \"wide\""), "{}", run.stderr);
    let whole = net_changes(&resume(folder.path(), &moved, "unedited", 1, None, &[]).succeeded());
    assert_eq!((whole.len(), net_changes(&run)), (4, whole));
}

#[test]
fn a_new_step_cannot_choose_rows_by_a_column_that_they_were_stored_without() {
    for step in [
        "JOIN visits v ON v.seconds = p.weight",
        "JOIN visits v ON v.id = o.customer AND v.seconds > p.weight",
        "CROSS JOIN UNNEST(SPLIT(o.note, 'n')) AS parts (part)",
        "WHERE NOT EXISTS (SELECT 1 FROM visits WHERE seconds = p.weight)",
    ] {
        let edit = ("GROUP BY", &format!("{step} GROUP BY")[..]);
        assert_refused(SHIPPED, &[edit], "reads a column that rows stored so far do not have");
    }
    // It loses no row.
    check_all([("a left join", job(SHIPPED).edit(&[("GROUP BY", "LEFT JOIN visits v ON v.id = p.weight GROUP BY")]))]);
}

#[test]
fn a_wider_type_keeps_what_was_worked_out_from_it() {
    let sum = |value: &str| format!("SELECT product, SUM({value}) AS total FROM orders GROUP BY product");
    let (finer, longer) = ([("DECIMAL(6, 2)", "DECIMAL(9, 4)")], [("price INT", "price BIGINT")]);
    // These quotients are exact, so that every type gives the same ones.
    let quotient = sum("cost / (MOD(price, 2) + 1)");
    check_all([
        ("a divisor", job(&sum("cost * price / price")).edit(&longer).says("converted     `total`")),
        ("a dividend", job(&quotient).edit(&finer).says("converted     `total`")),
        ("a cast", job(&sum("CAST(cost AS INT)")).edit(&finer).says("kept          `total`")),
        (
            "a sum of sums",
            job("SELECT SUM(total) FROM (SELECT SUM(cost) AS total FROM orders GROUP BY product)").edit(&finer),
        ),
        (
            "a sum for a sink",
            job("INSERT INTO one SELECT product, CAST(SUM(cost) AS BIGINT) FROM orders GROUP BY product").edit(&finer),
        ),
    ]);
    assert_refused(&quotient, &[("DECIMAL(6, 2)", "DECIMAL(38, 2)")], "in a type that cannot be converted");
}

#[test]
fn a_count_outlasts_a_change_of_not_null() {
    let (strict, lax) = (("price INT,", "price INT NOT NULL,"), ("price INT NOT NULL,", "price INT,"));
    let count =
        "SELECT product, COUNT(price) AS n, COUNT(price + 1) FILTER (WHERE cost > 9) FROM orders GROUP BY product";
    let windows = "SELECT window_end, COUNT(price) AS n FROM TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '25' SECOND)
        GROUP BY window_start, window_end";
    check_all([
        ("gained", job(count).edit(&[strict]).says("kept          `n`")),
        ("lost", job(count).edit(&[strict]).edit(&[lax]).says("kept          `n`")),
        ("in a window", job(windows).edit(&[strict]).edit(&[lax]).says("kept          `n`")),
    ]);
    let why = "what it counts has gained or lost NOT NULL";
    assert_refused("SELECT id, COUNT(price) OVER (ORDER BY ts) FROM orders", &[strict], why);
    let updates = "SELECT city, COUNT(credit) FROM accounts GROUP BY city";
    assert_refused(updates, &[("credit INT", "credit INT NOT NULL")], "takes updates");
}

#[test]
fn a_percentile_keeps_its_values_for_another_fraction() {
    let edited = |function: &str| {
        let query = format!(
            "SELECT window_end, {function}(price, 0.5) AS p FROM TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '25' SECOND)
             GROUP BY window_start, window_end"
        );
        job(&query).edit(&[("0.5", "0.1")]).says("kept          `p`")
    };
    check_all([("approximate", edited("APPROX_PERCENTILE")), ("exact", edited("PERCENTILE"))]);
    let updating = "SELECT product, APPROX_PERCENTILE(price, 0.5) AS p FROM orders GROUP BY product";
    assert_refused(updating, &[("0.5", "0.1")], "would keep retractions from matching");
}

#[test]
fn an_insert_that_is_both_renamed_and_filtered_does_not_start_empty_unasked() {
    let insert = "INSERT INTO one SELECT product, SUM(price) FROM orders WHERE price > 1 GROUP BY product";
    let (renamed, filtered) = (("INTO one", "INTO two"), ("price > 1", "price > 2"));
    assert_refused(insert, &[renamed, filtered], "make one change at a time");
    for edit in [renamed, filtered] {
        let (code, report) = report(insert, &[edit]);
        assert!(code == Some(0) && report.contains("kept          the aggregate"), "{report}");
    }
}

#[test]
fn a_result_without_aliases_is_sent_no_retraction_of_a_row_that_it_never_had() {
    let sum = "SELECT product, SUM(price) FROM orders GROUP BY product";
    assert_refused(sum, &[("SUM(price)", "SUM(id)")], "would keep retractions from matching");
}

#[test]
fn a_refusal_says_what_has_changed() {
    let by = |key: &str| format!("SELECT {key} AS k, COUNT(*) FROM orders GROUP BY {key}");
    let both = format!("{} UNION ALL {}", by("product"), by("note"));
    assert_refused(&both, &[("BY note", "BY note, customer")], ", customer)\n");
    assert_refused(&by("product"), &[("BY product", "BY ROLLUP (product)")], "keys: (product, grouping_set)");
    assert_refused(&by("UPPER(product)"), &[("UPPER", "LOWER")], "since they are worked out another way");
}

#[test]
fn nested_types_can_be_edited() {
    let nested = |query: &str| {
        let columns = "id INT, customer INT, box ROW<depth INT, size ROW<width INT>>, extras MAP<STRING, INT>";
        let options = "'connector' = 'filesystem', 'path' = 'parcels.json', 'format' = 'json'";
        job(&format!("CREATE TABLE boxes ({columns}) WITH ({options}); {query}"))
    };
    let sums =
        "SELECT b.box.depth, SUM(b.box.size.width) AS total, SUM(extras['tip']) FROM boxes b GROUP BY b.box.depth";
    let joined = "SELECT o.id, b.box, b.extras FROM orders o JOIN boxes b ON o.customer = b.customer";
    let wider =
        [("depth INT", "depth BIGINT"), ("width INT", "width DECIMAL(12, 2)"), ("STRING, INT>", "STRING, BIGINT>")];
    check_all([
        ("wider fields", nested(sums).edit(&wider).says("converted     `total`")),
        ("wider fields in stored rows", nested(joined).edit(&wider)),
        (
            "fields reordered",
            nested(sums).edit(&[("depth INT, size ROW<width INT>", "size ROW<width INT>, depth INT")]).says("kept  "),
        ),
        (
            "a field added",
            nested(sums)
                .edit(&[
                    ("<width INT", "<height INT, width INT"),
                    ("AS total", "AS total, MAX(b.box.size.height) AS top"),
                ])
                .says("`top` covers only rows from now on")
                .gives(&[("height) AS", "height) FILTER (WHERE id >= 60) AS")]),
        ),
        (
            "a wider multiset",
            job("SELECT product, COLLECT(price) FROM orders GROUP BY product").edit(&[("price INT", "price BIGINT")]),
        ),
    ]);
}

#[test]
fn a_later_reader_of_a_changelog_needs_the_columns_that_it_stores_rows_by() {
    let folder = tempfile::tempdir().unwrap();
    write_tables(folder.path());
    let tables = TABLES.replace(", PRIMARY KEY (customer) NOT ENFORCED", "");
    let run = |columns: &str| {
        let second = if columns.is_empty() { "" } else { "INSERT INTO two SELECT COLUMNS FROM accounts;" };
        let both = format!("INSERT INTO one SELECT city, id FROM accounts; {}", second.replace("COLUMNS", columns));
        resume(folder.path(), &format!("{tables}EXECUTE STATEMENT SET BEGIN {both} END;"), "state", 2, Some(15), &[])
    };
    run("").succeeded();
    run("tier, id").succeeded();
    let refused = run("CAST(NULL AS STRING), id");
    assert!(refused.code == Some(2) && refused.stderr.contains("is stored by \"tier\""), "{}", refused.stderr);
}
