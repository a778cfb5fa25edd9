//! Works out when a schedule ticks. The time zones are built in, so every machine gives the same answer.

use baton_proto::{Time, text::quoted, trigger::OnSchedule};
use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::{
    Timestamp,
    tz::{TimeZone, TimeZoneDatabase},
};

#[derive(Debug, thiserror::Error)]
pub enum ScheduleError {
    #[error(
        "{} is not a cron expression ({why}): write minute, hour, day, month and weekday, such as \"0 3 * * 1-5\"",
        quoted(cron)
    )]
    Cron { cron: String, why: String },
    #[error("the step in {} is longer than its field, which starts over first: list the times instead", quoted(.0))]
    LongStep(String),
    #[error("{} never ticks: no month of it has that day", quoted(.0))]
    Never(String),
    #[error("{} is not a time zone: use a name from the IANA database, such as Europe/Paris or UTC", quoted(.0))]
    Zone(String),
}

/// A time of day that a change of daylight saving skips ticks just after the change, and one that it repeats ticks
/// the first time. A schedule with `*` or a step in its minute or hour follows the clock instead.
pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    pub fn new(OnSchedule { cron, timezone }: &OnSchedule) -> Result<Self, ScheduleError> {
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let parsed = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(cron);
        let zone = TimeZoneDatabase::bundled().get(timezone).ok().filter(|zone| !zone.is_unknown());
        let schedule = Self {
            cron: parsed.map_err(|why| ScheduleError::Cron { cron: cron.clone(), why: why.to_string() })?,
            zone: zone.ok_or_else(|| ScheduleError::Zone(timezone.clone()))?,
        };
        if let Some(part) = long_step(cron) {
            return Err(ScheduleError::LongStep(part.to_owned()));
        }
        if schedule.next_after(Time(0)).is_none() { Err(ScheduleError::Never(cron.clone())) } else { Ok(schedule) }
    }

    /// The first tick that is later than `time`.
    pub fn next_after(&self, time: Time) -> Option<Time> {
        let from = Timestamp::from_second((time.0 / 1000).try_into().ok()?).ok()?.to_zoned_datetime(self.zone.clone());
        let next = self.cron.find_next_occurrence(&from, false).ok()?;
        next.timestamp().as_millisecond().try_into().ok().map(Time)
    }
}

/// `*/90` in the minutes would tick every hour.
fn long_step(cron: &str) -> Option<&str> {
    const FIELD_LENGTHS: [u32; 5] = [60, 24, 31, 12, 7];
    cron.split_whitespace().zip(FIELD_LENGTHS).find_map(|(field, length)| {
        let step = |part: &str| part.split_once('/')?.1.parse::<u32>().ok();
        field.split(',').find(|part| step(part).is_some_and(|step| step > length))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks(cron: &str, timezone: &str, from: &str, count: usize) -> Vec<String> {
        let schedule = Schedule::new(&OnSchedule { cron: cron.into(), timezone: timezone.into() }).unwrap();
        let from = Time(from.parse::<Timestamp>().unwrap().as_millisecond().unsigned_abs());
        let ticks = std::iter::successors(Some(from), |time| schedule.next_after(*time)).skip(1);
        ticks.take(count).map(|time| time.to_string()[5..16].to_owned()).collect()
    }

    #[test]
    fn a_time_of_day_ticks_once_on_both_days_that_the_clocks_change() {
        let paris = |cron, from| ticks(cron, "Europe/Paris", from, 3);
        assert_eq!(paris("30 2 * * *", "2027-03-27T00:00Z"), ["03-27T01:30", "03-28T01:00", "03-29T00:30"]);
        assert_eq!(paris("30 2 * * *", "2027-10-30T00:00Z"), ["10-30T00:30", "10-31T00:30", "11-01T01:30"]);
        assert_eq!(paris("30 2,14 * * *", "2027-10-31T00:00Z"), ["10-31T00:30", "10-31T13:30", "11-01T01:30"]);
        // A coordinator that starts in the repeated hour must not take 02:30 for a new tick.
        assert_eq!(paris("30 2 * * *", "2027-10-31T01:10Z")[0], "11-01T01:30");
    }

    #[test]
    fn an_hourly_schedule_keeps_its_pace_through_both_changes() {
        let hourly = |from| ticks("0 * * * *", "Europe/Paris", from, 3);
        assert_eq!(hourly("2027-03-27T23:30Z"), ["03-28T00:00", "03-28T01:00", "03-28T02:00"]);
        assert_eq!(hourly("2027-10-30T23:30Z"), ["10-31T00:00", "10-31T01:00", "10-31T02:00"]);
    }

    #[test]
    fn weekdays_and_names_are_read_as_cron_reads_them() {
        assert_eq!(ticks("0 3 * * 1-5", "UTC", "2027-01-01T03:00:00.5Z", 2), ["01-04T03:00", "01-05T03:00"]);
        assert_eq!(ticks("0 0 29 feb *", "utc", "2027-01-01T00:00Z", 1), ["02-29T00:00"]);
        assert_eq!(ticks("@daily", "Asia/Kolkata", "2027-01-01T00:00Z", 1), ["01-01T18:30"]);
    }
}
