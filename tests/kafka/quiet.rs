//! Topics that have been read to their end, and then get more.

use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};

use freshet_connectors::{PathPolicy, Read, Registry, RowOrder, Wanted};
use freshet_plan::TableColumn;

use super::*;

struct Alarm(mpsc::Sender<()>);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

#[test]
fn a_reader_is_woken_for_records_and_knows_its_lag() {
    for cluster in Cluster::all() {
        let (topic, address) = (cluster.topic(1), cluster.address());
        let options = [
            ("connector", "kafka"),
            ("topic", &topic),
            ("format", "csv"),
            ("scan.startup.mode", "latest-offset"),
            ("properties.bootstrap.servers", &address),
        ];
        let wanted = Wanted { columns: &[TableColumn::Physical(0)], ..Wanted::default() };
        let registry = Registry::new(PathPolicy::unrestricted());
        let source = registry.open_source(&numbers_table(&["n"], &options), wanted, &Default::default()).unwrap();
        let mut split = source.splits(1, RowOrder::Matters).unwrap().remove(0);
        let (mut reader, (alarm, rung)) = (source.open(&split).unwrap(), mpsc::channel());
        reader.wake_with(Waker::from(Arc::new(Alarm(alarm))));
        // It is asked again only when it has rung.
        while let Read::Busy(_) = reader.read(1).unwrap() {
            rung.recv_timeout(TIMEOUT).unwrap();
        }
        assert_eq!(reader.lag(), Some(0));
        cluster.send(&topic, 0, &lines(0..3));
        while !matches!(reader.read(1).unwrap(), Read::Batch(_)) {
            rung.recv_timeout(TIMEOUT).unwrap();
        }
        wait_until("the other two are known of", || reader.lag() == Some(2));

        // One reader goes on where it was closed, and another starts again from the first position.
        let first = source.open(&split).unwrap();
        split.position = reader.position();
        drop(reader);
        for (mut reader, expected) in [(source.open(&split).unwrap(), 1), (first, 0)] {
            let next = || if let Read::Batch(batch) = reader.read(1).unwrap() { Some(batch) } else { None };
            let batch = crate::support::poll(next).unwrap();
            assert_eq!(freshet_data::column::ints(batch.column(0)).values(), &[expected]);
        }
    }
}

#[test]
fn a_lookup_join_follows_an_upsert_topic() {
    let (cluster, folder) = (Cluster::strict(), tempfile::tempdir().unwrap());
    let (asked, prices) = (cluster.topic(1), cluster.topic(3));
    cluster.send(&prices, 1, "1|5\n2|6\n1|7\n");
    cluster.send(&asked, 0, "1\n");
    let formats = "key.format=csv value.format=csv value.fields-include=EXCEPT_KEY";
    let script = cluster.table("asked (id INT, now AS PROCTIME())", &format!("topic={asked} format=csv {ENDLESS}"))
        + &cluster.table(
            "prices (id INT PRIMARY KEY NOT ENFORCED, price INT)",
            &format!("connector=upsert-kafka topic={prices} {formats}"),
        )
        + "SELECT price FROM asked JOIN prices FOR SYSTEM_TIME AS OF asked.now ON asked.id = prices.id;";
    let mut process = resume(folder.path(), &script);
    wait_for_rows(&mut process, 1);
    assert_eq!(numbers(&process.stdout()), [7]);
    cluster.send(&prices, 1, "1|8\n");
    wait_until("the new price is found", || {
        cluster.send(&asked, 0, "1\n");
        numbers(&process.stdout()).contains(&8)
    });
}
