use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const STORED_JOB: &str = concat!(
    r#"{"format":1,"value":{"sql":"new","shards":2,"standbys":1,"parts":[{"generation":18446744073709551615,"#,
    r#""revision":3,"shards":2,"sql":"old","outputs":["view v"],"superseded":[],"floors":{"t":{"0":7}},"#,
    r#""seed":{"generation":{"job":"site","id":5},"shards":1,"marks":{"bookmarks":{"9":{"AA==":"AQ=="}},"#,
    r#""watermarks":{"8":-1},"dead_letters":4}}}],"paused":false,"former_topics":[],"wanted_savepoint":"monday","#,
    r#""wanted_rewind":null,"cut":{"id":6,"stage":"frozen"}}}"#
);
const KEY: &[u8] = b"job/site@1.0000000000000001";

fn job(sql: usize) -> JobRecord {
    JobRecord { sql: sql.to_string(), shards: 1, parts: vec![PartRecord::new("", Vec::new(), 1)], ..Default::default() }
}

#[test]
fn a_job_has_a_fixed_stored_form() {
    let mut catalog = Catalog::default();
    catalog.apply(KEY, Some(STORED_JOB.as_bytes())).unwrap();
    let proposal = catalog.propose(&Change::Job("site", Some(&catalog.jobs["site"]))).unwrap();
    assert_eq!(String::from_utf8(proposal.value).unwrap(), STORED_JOB);
    assert!(proposal.key.starts_with("job/site@2."));
    assert_eq!(catalog.held_generations(), BTreeSet::from([5, u64::MAX ^ 6, u64::MAX]));
}

#[test]
fn foreign_records_change_nothing_and_newer_ones_are_noticed() {
    let mut catalog = Catalog::default();
    catalog.apply(KEY, Some(STORED_JOB.as_bytes()));
    let next = b"job/site@2.0000000000000002";
    assert_eq!(catalog.apply(next, Some(b"hello")), None);
    assert_eq!(catalog.apply(next, Some(STORED_JOB.replace(":2,", ":0,").as_bytes())), None);
    assert_eq!(catalog.apply(b"job/../up@1.0000000000000001", Some(STORED_JOB.as_bytes())), None);
    assert_eq!((catalog.jobs.len(), catalog.jobs["site"].shards, catalog.newer_format), (1, 2, None));
    assert_eq!(catalog.apply(b"anything", Some(br#"{"format":2,"value":0}"#)), None);
    assert_eq!(catalog.newer_format, Some(2));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Each writer has read the catalog some changes ago. Now and then the garbage is tombstoned and compacted away.
    #[test]
    fn only_a_writer_that_saw_the_last_change_wins_and_a_late_reader_agrees(
        writes in prop::collection::vec((0..3_usize, any::<bool>(), any::<bool>()), 1..30),
    ) {
        let (mut catalog, mut log) = (Catalog::default(), Vec::<Proposal>::new());
        let (mut history, mut expected) = (vec![catalog.clone()], None);
        for (number, (age, deletes, compacts)) in writes.into_iter().enumerate() {
            let (age, record) = (age.min(history.len() - 1), (!deletes).then(|| job(number)));
            let proposal = history[history.len() - 1 - age].propose(&Change::Job("site", record.as_ref())).unwrap();
            catalog.apply(proposal.key.as_bytes(), Some(&proposal.value)).unwrap();
            prop_assert_eq!(catalog.has_accepted(&proposal), age == 0);
            log.push(proposal);
            if age == 0 {
                history.push(catalog.clone());
                expected = record.map(Arc::new);
            }
            if compacts {
                log.retain(|record| !catalog.garbage.contains(&record.key));
                prop_assert_eq!(log.len(), 1);
            }
            let mut late = Catalog::default();
            log.iter().for_each(|record| late.apply(record.key.as_bytes(), Some(&record.value)).unwrap());
            prop_assert_eq!((catalog.jobs.get("site"), late.jobs.get("site")), (expected.as_ref(), expected.as_ref()));
        }
    }
}
