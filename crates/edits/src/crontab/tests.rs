use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn job(minute: &str, command: &str) -> Job {
    Job {
        schedule: Schedule::Timed([minute, "*", "*", "*", "*"].map(str::to_owned)),
        command: command.into(),
        identifier: Some("id".into()),
        comment: None,
        is_disabled: false,
    }
}

fn set(tab: &mut Crontab, job: Job) -> Result<Change, CrontabError> {
    tab.set_job(job, |range| *range.end())
}

#[test]
fn an_update_keeps_the_comment_and_every_other_line() {
    let before = format!(
        "1 * * * * old\r\n{MARKER}\n# why SALT_CRON_IDENTIFIER:id\n1 * * * * old\n@daily  a  b\nodd\n# end"
    );
    let mut tab = Crontab::parse(&before);
    assert_eq!(set(&mut tab, job("2", "new")), Ok(Change::Updated));
    let expected = before.replace("id\n1 * * * * old", "id\n2 * * * * new") + "\n";
    assert_eq!(tab.to_string(), expected);
}

#[test]
fn a_job_without_an_identifier_is_known_by_its_command() {
    let mut tab = Crontab::parse(&format!("{MARKER}\n1\t* * * * run\n"));
    assert_eq!(set(&mut tab, job("1", "run")), Ok(Change::Updated));
    assert_eq!(tab.remove_job("run", None, |_| true), Change::None);
    assert_eq!(tab.remove_job("", Some("id"), |_| true), Change::Removed);
    assert_eq!(tab.to_string(), format!("{MARKER}\n"));
}

#[test]
fn a_random_time_is_chosen_once() {
    let mut tab = Crontab::default();
    assert_eq!(set(&mut tab, job("5:10", "run")), Ok(Change::Added));
    assert_eq!(set(&mut tab, job("random", "run")), Ok(Change::None));
    assert_eq!(set(&mut tab, job("9:20", "run")), Ok(Change::None));
    assert_eq!(set(&mut tab, job("11:20", "run")), Ok(Change::Updated));
    assert!(tab.to_string().ends_with("\n20 * * * * run\n"));
}

#[test]
fn nothing_becomes_another_line_or_field() {
    let mut tab = Crontab::default();
    assert_eq!(
        set(&mut tab, job("1", "a\n@reboot b")),
        Err(CrontabError::Job)
    );
    assert_eq!(
        set(&mut tab, job("1 2", "a")),
        Err(CrontabError::Time("1 2".into()))
    );
    let named = Job {
        identifier: Some("a\n@reboot b".into()),
        ..job("1", "a")
    };
    assert_eq!(set(&mut tab, named), Err(CrontabError::Job));
    for (name, value) in [("A", "b\n@reboot c"), ("@reboot A", "b"), ("A=B", "c")] {
        assert_eq!(tab.set_variable(name, value), Err(CrontabError::Variable));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn edits_settle_and_keep_the_other_jobs(
        text in "(1 2 3 4 5 x\n|@daily |A=|#DISABLED#|[é# \r\n]){0,20}",
        comment in "[a #\n]{0,6}",
    ) {
        let wanted = Job { comment: Some(comment), ..job("random", "run") };
        let mut tab = Crontab::parse(&format!("{MARKER}\n{text}"));
        let commands = |tab: &Crontab| Vec::from_iter(tab.jobs().map(|job| job.command.clone()));
        let before = commands(&tab);
        set(&mut tab, wanted.clone()).unwrap();
        tab.set_variable("A", "").unwrap();
        let mut tab = Crontab::parse(&tab.to_string());
        prop_assert_eq!(set(&mut tab, wanted), Ok(Change::None));
        prop_assert_eq!(tab.set_variable("A", ""), Ok(Change::None));
        tab.remove_job("run", Some("id"), |_| true);
        prop_assert_eq!(commands(&tab), before);
    }
}
