//! The ID types and their generators, without a database.

use std::fmt::Debug;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::RangeBounds;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use firndb::ErrorKind::{self, Exhausted, InvalidInput};
use firndb::{BusinessId, Clock, Epoch, ManualClock, Result};
use firndb::{Uid32, Uid32Generator, Uid62, Uid62Generator, Uid64, Uid64Generator};

const SECOND: Duration = Duration::from_secs(1);
/// 2019-04-12 14:04:37 UTC.
const APRIL_2019: u64 = 1_555_077_877_000;

fn unix(millis: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis)
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}

/// Calls `generate` from eight threads, and checks that each sees IDs ascend and none is repeated.
fn assert_unique<T: Ord + Send>(total: usize, generate: impl Fn() -> T + Sync) {
    let mut all: Vec<T> = thread::scope(|scope| {
        let work = || (0..total / 8).map(|_| generate()).collect::<Vec<_>>();
        let threads = [(); 8].map(|()| scope.spawn(work));
        let lists = threads.into_iter().map(|thread| thread.join().unwrap());
        lists.inspect(|ids| assert!(ids.is_sorted())).flatten().collect()
    });
    all.sort();
    all.dedup();
    assert_eq!(all.len(), total);
}

/// Stalls for 10,000 readings at a time, then gains 7 ms. Every 16th step goes 100 ms back instead.
#[derive(Default)]
struct ErraticClock(AtomicU64);

impl Clock for ErraticClock {
    fn now(&self) -> SystemTime {
        let steps = self.0.fetch_add(1, Ordering::Relaxed) / 10_000;
        unix(APRIL_2019 + steps * 7 - steps / 16 * 107)
    }
}

mod uid64 {
    use super::*;

    fn generator<C: Clock>(clock: C) -> Uid64Generator<C> {
        Uid64Generator::with_clock(Epoch::default(), BusinessId::new(5).unwrap(), clock)
    }

    #[test]
    fn published_vectors() {
        let discord = Epoch::from_unix_millis(1_420_070_400_000).unwrap();
        for (epoch, text, time, business, sequence) in [
            (Epoch::default(), "2551785516433428481", APRIL_2019, 5, 1),
            (Epoch::from_year(2019).unwrap(), "36813729169428481", APRIL_2019, 5, 1),
            (discord, "175928847299117063", 1_462_015_105_796, 32, 7),
        ] {
            let id: Uid64 = text.parse().unwrap();
            let fields = (id.time(epoch), id.business().get(), id.sequence());
            assert_eq!(fields, (unix(time), business, sequence));

            let ids =
                Uid64Generator::with_clock(epoch, id.business(), ManualClock::new(unix(time)));
            let made = (0..=sequence).map(|_| ids.generate().unwrap()).last().unwrap();
            assert_eq!(made.to_string(), text);
        }
    }

    #[test]
    fn a_business_id_splits_into_data_center_and_worker() {
        let business = Uid64::from(175_928_847_299_117_063).business();
        assert_eq!((business.data_center(), business.worker()), (1, 0));
        assert_eq!(BusinessId::from_parts(1, 0).unwrap(), business);
        assert_eq!(BusinessId::from_parts(31, 31).unwrap(), BusinessId::MAX);
        assert_eq!(BusinessId::MAX.worker(), 31);
    }

    #[test]
    fn epochs_by_year_and_by_instant() {
        for (year, seconds) in [(1970, 0), (2000, 946_684_800), (2101, 4_133_980_800)] {
            let epoch = Epoch::from_year(year).unwrap();
            assert_eq!(epoch.unix_millis(), seconds * 1000);
            assert_eq!(Epoch::try_from(unix(seconds * 1000)).unwrap(), epoch);
        }
        // 2139-05-15 07:35:11.103 UTC.
        assert_eq!(Uid64::MAX.time(Epoch::default()), unix(5_344_731_311_103));
    }

    #[test]
    fn bad_fields_and_epochs_are_errors() {
        assert_refused(BusinessId::new(1024), InvalidInput, "business ID is 1024");
        assert_refused("1024".parse::<BusinessId>(), InvalidInput, "business ID is 1024");
        assert_refused(BusinessId::from_parts(32, 0), InvalidInput, "data center is 32");
        assert_refused(BusinessId::from_parts(0, 32), InvalidInput, "worker is 32");
        assert_refused(Uid64::from_parts(0, BusinessId::MAX, 4096), InvalidInput, "sequence");
        assert_refused(Epoch::from_year(1969), InvalidInput, "1969");
        assert_refused(Epoch::from_year(10_000), InvalidInput, "10000");
        assert_refused(Epoch::from_unix_millis(u64::MAX), InvalidInput, "epoch");
        assert_refused(Epoch::try_from(UNIX_EPOCH - SECOND), InvalidInput, "before 1970");
        assert_refused("".parse::<Uid64>(), InvalidInput, "empty");
        assert_refused("18446744073709551616".parse::<Uid64>(), InvalidInput, "too large");
    }

    #[test]
    fn a_clock_outside_the_139_years_is_an_error_that_passes() {
        let clock = ManualClock::new(UNIX_EPOCH);
        let ids = generator(clock.clone());
        assert_refused(ids.generate(), InvalidInput, "before the generator's epoch");
        clock.set(Uid64::MAX.time(ids.epoch()) + SECOND);
        assert_refused(ids.generate(), Exhausted, "139 years");
        clock.set(unix(APRIL_2019));
        assert_eq!(ids.generate().unwrap().time(ids.epoch()), unix(APRIL_2019));
        assert_refused(ids.after(Uid64::MAX).generate(), Exhausted, "139 years");
    }

    #[test]
    fn a_full_millisecond_carries_into_the_next() {
        let ids = generator(ManualClock::new(unix(APRIL_2019)));
        for n in 0..10_000 {
            let id = ids.generate().unwrap();
            assert_eq!(id.time(ids.epoch()), unix(APRIL_2019 + n / 4096));
            assert_eq!((id.business().get(), u64::from(id.sequence())), (5, n % 4096));
        }
    }

    #[test]
    fn the_business_id_can_come_with_the_call() {
        let ids = generator(ManualClock::new(unix(APRIL_2019)));
        assert_eq!(ids.generate_for(BusinessId::MAX).unwrap().business(), BusinessId::MAX);
    }

    #[test]
    fn ids_ascend_over_a_clock_step_and_a_restart() {
        let clock = ManualClock::new(unix(APRIL_2019));
        let ids = generator(clock.clone());
        let first = ids.generate().unwrap();
        clock.set(UNIX_EPOCH);
        let second = ids.generate().unwrap();
        let third = generator(clock).after(second).generate().unwrap();
        assert!(first < second && second < third);
    }

    #[test]
    fn quick_restarts_at_full_speed_repeat_nothing() {
        let mut last = Uid64::MIN;
        for count in [1, 1, 1, 100_000, 1, 4096, 4097, 1] {
            let ids = generator(firndb::SystemClock);
            assert!(ids.generate().unwrap() > last);
            last = (0..count).map(|_| ids.generate().unwrap()).last().unwrap();
        }
    }

    #[test]
    fn ten_million_from_eight_threads_under_an_erratic_clock_all_differ() {
        let ids = generator(ErraticClock::default());
        assert_unique(10_000_000, || ids.generate().unwrap());
    }

    #[test]
    fn parsing_and_splitting_invert_printing_and_joining() {
        let mut rng = Rng::with_seed(1);
        for id in (0..10_000).map(|_| Uid64::from(rng.u64(..) >> rng.u32(..64))) {
            assert_eq!(id.to_string().parse::<Uid64>().unwrap(), id);
            assert_eq!(Uid64::from_parts(id.millis(), id.business(), id.sequence()).unwrap(), id);
        }
    }

    #[test]
    fn a_time_range_holds_the_ids_that_could_be_made_in_it() {
        // Bounds lie on a grid of half milliseconds, around each end of the IDs' time.
        let epoch = Epoch::default();
        let tick = Duration::from_micros(250);
        for first_milli in [0, Uid64::MAX_MILLIS - 2] {
            let id = |n, business, sequence| Uid64::from_parts(first_milli + n, business, sequence);
            let origin = id(0, BusinessId::default(), 0).unwrap().time(epoch);
            let times = (0..14).map(|n| origin - tick * 8 + tick * 2 * n);
            let bounds = times.flat_map(|time| [Included(time), Excluded(time)]).chain([Unbounded]);
            let bounds: Vec<_> = bounds.collect();
            for times in bounds.iter().flat_map(|&a| bounds.iter().map(move |&b| (a, b))) {
                let ids = Uid64::range(epoch, times);
                for n in 0..3 {
                    let low = id(n, BusinessId::default(), 0);
                    let high = id(n, BusinessId::MAX, 4095);
                    let low = low.unwrap();
                    let high = high.unwrap();
                    let time = low.time(epoch);
                    let overlaps = (0..4).any(|ticks| times.contains(&(time + tick * ticks)));
                    let expected = overlaps && times.0 != Excluded(time);
                    assert_eq!(
                        [ids.contains(&low), ids.contains(&high)],
                        [expected; 2],
                        "{times:?}"
                    );
                }
            }
        }
        assert_eq!(Uid64::range(epoch, ..), (Included(Uid64::MIN), Included(Uid64::MAX)));
    }
}

mod uid62 {
    use super::*;

    fn generator<C: Clock>(clock: C) -> Uid62Generator<C> {
        Uid62Generator::with_clock(Uid62::DEFAULT_EPOCH, 135, clock).unwrap()
    }

    #[test]
    fn published_vectors() {
        for (fields, text) in [
            ([1, 61, 135, 40_341_877], "1z1B22RlGj25"),
            ([1, 0, 0, 0], "1010101"),
            ([62, 999_999_999, 999_999_999, u32::MAX], "01Fgtf516Fgtf5163CFfg46"),
        ] {
            let id: Uid62 = text.parse().unwrap();
            assert_eq!([id.counter(), id.actor(), id.server(), id.seconds()], fields);
            assert_eq!(id.to_string(), text);
        }
        let id = generator(ManualClock::new(unix(APRIL_2019))).generate(61).unwrap();
        assert_eq!(id.to_string(), "1z1B22RlGj25");
        assert_eq!(id.time(Uid62::DEFAULT_EPOCH), unix(APRIL_2019));
    }

    #[test]
    fn bad_text_is_an_error_that_names_the_cause() {
        for (text, cause) in [
            ("", "too short for its time"),
            ("101010z", "too short for its time"),
            ("01", "too short for its server"),
            ("010101", "counter has no digits"),
            ("101010", "time has no digits"),
            ("0010101", "counter is 0"),
            ("10010101", "counter is padded"),
            ("10101002", "time is padded"),
            ("101014CFfg46", "time does not fit"),
            ("zzzzzzzzzzzzzzzz010101", "counter does not fit"),
            ("1Ggtf5160101", "actor is 1000000000"),
            ("1010-01", "'-' is not"),
            ("101010é", "'é' is not"),
        ] {
            assert_refused(text.parse::<Uid62>(), InvalidInput, cause);
        }
    }

    #[test]
    fn parsing_inverts_printing_and_no_id_has_two_spellings() {
        let mut rng = Rng::with_seed(2);
        let mut accepted = 0;
        for _ in 0..100_000 {
            let [c, a, s, t] = [0, 3, 3, 0].map(|shift| rng.u32(..) >> rng.u32(shift..32));
            let id = Uid62::from_parts(c.max(1), a, s, t).unwrap();
            let mut text = id.to_string();
            assert_eq!(text.parse::<Uid62>().unwrap(), id);

            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..text.len());
                let digit = rng.choice(["", "0", "0", "1", "2", "3", "z"]).unwrap();
                text.replace_range(at..at + rng.usize(..2), digit);
            }
            if let Ok(other) = text.parse::<Uid62>() {
                assert_eq!(other.to_string(), text);
                accepted += 1;
            }
        }
        assert!(accepted > 10_000, "only {accepted} of the edited texts were IDs");
    }

    #[test]
    fn the_counter_restarts_each_second_but_not_on_a_step_back_or_a_restart() {
        let clock = ManualClock::new(unix(APRIL_2019));
        let ids = generator(clock.clone());
        assert_eq!([7, 8].map(|actor| ids.generate(actor).unwrap().counter()), [1, 2]);
        clock.advance(SECOND);
        let first = ids.generate(7).unwrap();
        clock.set(unix(APRIL_2019));
        let second = ids.generate(7).unwrap();
        let third = generator(clock).after(second).generate(7).unwrap();
        let made = [first, second, third].map(|id| (id.seconds(), id.counter()));
        assert_eq!(made, [1, 2, 3].map(|counter| (40_341_878, counter)));
    }

    #[test]
    fn each_limit_is_an_error() {
        let too_high = Uid62::MAX_ORIGIN + 1;
        assert_refused(Uid62Generator::new(Epoch::default(), too_high), InvalidInput, "server");
        let clock = ManualClock::new(UNIX_EPOCH);
        let ids = generator(clock.clone());
        assert_refused(ids.generate(0), InvalidInput, "before the generator's base time");
        clock.advance(SECOND * u32::MAX * 2);
        assert_refused(ids.generate(0), Exhausted, "136 years");
        clock.set(unix(APRIL_2019));
        assert_refused(ids.generate(too_high), InvalidInput, "actor");
        let last = Uid62::from_parts(u32::MAX, 0, 135, 40_341_877).unwrap();
        assert_refused(ids.after(last).generate(0), Exhausted, "used up");
    }

    #[test]
    fn threads_under_an_erratic_clock_repeat_nothing() {
        let ids = generator(ErraticClock::default());
        assert_unique(400_000, || ids.generate(1).unwrap());
    }
}

mod uid32 {
    use super::*;

    fn generator() -> (Uid32Generator<ManualClock>, ManualClock) {
        let clock = ManualClock::new(unix(APRIL_2019));
        (Uid32Generator::with_clock(clock.clone()), clock)
    }

    #[test]
    fn a_busy_second_after_a_quiet_one_has_128_ids_and_then_an_error() {
        let (ids, clock) = generator();
        let first = ids.generate().unwrap();
        assert_eq!((u32::from(first), first.time(ids.start())), (1 << 7, unix(APRIL_2019)));
        clock.advance(SECOND);
        for sequence in 0..128 {
            let id = ids.generate().unwrap();
            assert_eq!((id.seconds(), id.sequence()), (2, sequence));
        }
        assert_refused(ids.generate(), Exhausted, "128");
        clock.advance(SECOND);
        assert_eq!(u32::from(ids.generate().unwrap()), 3 << 7);
    }

    #[test]
    fn after_388_days_it_stops() {
        let (ids, clock) = generator();
        clock.set(SystemTime::from(ids.start()) + SECOND * 33_523_199);
        assert_eq!(ids.generate().unwrap().seconds(), Uid32::MAX_SECONDS);
        clock.advance(SECOND);
        assert_refused(ids.generate(), Exhausted, "388 days");
    }

    #[test]
    fn ids_ascend_over_a_clock_step_and_a_restart() {
        let (ids, clock) = generator();
        let first = ids.generate().unwrap();
        clock.set(unix(APRIL_2019 - 5000));
        let second = ids.generate().unwrap();
        let restarted = Uid32Generator::with_clock(clock).starting_at(ids.start());
        assert_refused(restarted.generate(), InvalidInput, "before the generator's start");
        let third = restarted.after(second).generate().unwrap();
        assert_eq!([first, second, third].map(u32::from), [128, 129, 130]);
    }

    #[test]
    fn no_id_is_zero() {
        let ids = generator().0.starting_at(Epoch::from_unix_millis(APRIL_2019).unwrap());
        assert_eq!(u32::from(ids.generate().unwrap()), 1);
        assert_refused("0".parse::<Uid32>(), InvalidInput, "never 0");
    }

    #[test]
    fn threads_share_a_second() {
        let (ids, _) = generator();
        assert_unique(128, || ids.generate().unwrap());
    }

    #[test]
    fn parsing_inverts_printing() {
        let mut rng = Rng::with_seed(3);
        for bits in (0..10_000).map(|_| rng.u32(1..33_523_200 << 7)) {
            let id = Uid32::try_from(bits).unwrap();
            assert_eq!((u32::from(id), id.to_string().parse::<Uid32>().unwrap()), (bits, id));
        }
        assert_refused(Uid32::try_from(33_523_200 << 7), InvalidInput, "seconds");
        assert_refused(Uid32::from_parts(1, 128), InvalidInput, "sequence");
        assert_refused("x".parse::<Uid32>(), InvalidInput, "invalid digit");
    }
}

#[cfg(feature = "serde")]
#[test]
fn json_holds_strings_where_a_number_would_be_rounded() {
    use firndb::shorturl::Code;

    let json = r#"["2551785516433428481","1z1B22RlGj25",128,"DfrSwH"]"#;
    let ids: (Uid64, Uid62, Uid32, Code) = serde_json::from_str(json).unwrap();
    assert_eq!(u64::from(ids.0), 2_551_785_516_433_428_481);
    assert_eq!(serde_json::to_string(&ids).unwrap(), json);
    assert!(serde_json::from_str::<Uid62>(r#""0010101""#).is_err());
    assert!(serde_json::from_str::<Uid32>("0").is_err());
    assert!(serde_json::from_str::<Code>(r#""a/b""#).is_err());
}
