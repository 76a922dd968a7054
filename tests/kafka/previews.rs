//! A preview reads Kafka without a trace.

use super::{Cluster, WHOLE, lines};
use crate::cluster::rig::Rig;

#[test]
fn a_preview_commits_no_offsets_and_writes_no_records() {
    let (kafka, rig) = (Cluster::strict(), Rig::start(1, &[1]));
    let [input, output] = [kafka.topic(1), kafka.topic(1)];
    kafka.send(&input, 0, &lines(1..=3));
    let reading = format!("topic={input} format=csv {WHOLE} properties.group.id=g properties.enable.auto.commit=true");
    let script = kafka.table("t (n INT)", &reading)
        + &kafka.table("doubled (n INT)", &format!("topic={output} format=csv"))
        + "INSERT INTO doubled SELECT 2 * n FROM t;";

    // It ends with a checkpoint, which is when a job commits.
    assert_eq!(rig.client.preview(&script, &[]).finish().succeeded().table(), ["2", "4", "6"]);
    assert!(kafka.committed("g", &input, 1)[0] < 0);
    assert_eq!(kafka.read(&output, "%s"), [""; 0]);

    rig.client.submit("job", &script, &["--wait"]).succeeded();
    assert_eq!((kafka.committed("g", &input, 1), kafka.read(&output, "%s").len()), (vec![3], 3));
}
