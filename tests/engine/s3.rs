//! Backups to a real S3 server: SeaweedFS, on loopback ports. Its `weed` must be on the path.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use firndb::{Db, ErrorKind, Keep, Keyspace, Repository, RestoreTo};
use tempfile::{TempDir, tempdir};

use crate::backups::{fill, restored};
use crate::support::*;

const SECRET: &str = "a-secret-that-must-not-show";
const SERVICES: [&str; 4] = ["s3", "master", "volume", "filer"];

struct Server {
    dir: TempDir,
    /// Two for each service.
    ports: Vec<u16>,
    process: Option<Child>,
}

impl Server {
    fn new() -> Outcome<Self> {
        let taken = Vec::from_iter(
            (0..2 * SERVICES.len()).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()),
        );
        let ports =
            taken.into_iter().map(|listener| listener.local_addr().unwrap().port()).collect();
        let mut server = Self { dir: tempdir()?, ports, process: None };
        server.start();
        eventually("there is a bucket", || {
            server.make_bucket().is_ok_and(|it| it.contains("201 Created"))
        });
        Ok(server)
    }

    /// To the filer, a bucket is a folder. Returns its answer.
    fn make_bucket(&self) -> io::Result<String> {
        let mut filer = TcpStream::connect(("127.0.0.1", self.ports[6]))?;
        filer.set_read_timeout(Some(PATIENCE))?;
        filer.write_all(b"POST /buckets/backups/ HTTP/1.0\r\n\r\n")?;
        io::read_to_string(filer)
    }

    fn start(&mut self) {
        let mut weed = Command::new("weed");
        weed.args(["-logdir=.", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=."]);
        weed.args(["-master.telemetry=false", "-s3.port.iceberg=0", "-volume.max=100"]);
        weed.args(["-master.volumeSizeLimitMB=64", "-master.raftHashicorp"]);
        for (service, ports) in SERVICES.iter().zip(self.ports.chunks(2)) {
            weed.arg(format!("-{service}.port={}", ports[0]));
            weed.arg(format!("-{service}.port.grpc={}", ports[1]));
        }
        weed.env("AWS_ACCESS_KEY_ID", "tester").env("AWS_SECRET_ACCESS_KEY", SECRET);
        weed.current_dir(&self.dir).stdout(Stdio::null()).stderr(Stdio::null());
        self.process = Some(weed.spawn().expect("SeaweedFS's `weed` is on the path"));
        eventually("the server listens", || {
            TcpStream::connect(("127.0.0.1", self.ports[0])).is_ok()
        });
    }

    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    fn repository(&self, path: &str, secret: &str) -> firndb::Result<Repository> {
        let endpoint = format!("http://127.0.0.1:{}", self.ports[0]);
        let settings = [
            ("aws_endpoint", &*endpoint),
            ("aws_allow_http", "true"),
            ("aws_access_key_id", "tester"),
            ("aws_secret_access_key", secret),
        ];
        Repository::open_with(format!("s3://backups/{path}"), settings)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// One server serves all parts, since it is slow to start.
#[test]
#[ignore = "needs SeaweedFS"]
fn needs_weed_to_hold_backups() -> Outcome {
    let mut server = Server::new()?;
    a_deleted_database_comes_back_after_the_server_is_killed(&mut server)?;
    listings_go_past_one_page(&server)?;
    a_large_commit_goes_in_pieces(&server)?;
    second_writers_and_wrong_secrets_are_refused(&server)
}

fn a_deleted_database_comes_back_after_the_server_is_killed(server: &mut Server) -> Outcome {
    let repository = server.repository("shop", SECRET)?;
    let (dir, db) = fresh(deferred(16 * MIB))?;
    fill(&db, 0..20_000)?;
    db.back_up_continuously(&repository)?;
    db.sync_backup(PATIENCE)?;

    let backup = || db.stats().unwrap().backup.unwrap();
    let shipped = backup().position;
    std::thread::scope(|scope| {
        scope.spawn(|| fill(&db, 20_000..150_000).unwrap());
        eventually("uploads are under way", || backup().position > shipped);
        server.kill();
    });
    fill(&db, 150_000..150_100)?;
    eventually("the outage shows", || backup().error.is_some());
    server.start();
    db.sync_backup(PATIENCE)?;

    assert!(!holds(dir.path(), SECRET.as_bytes()));
    std::fs::remove_dir_all(&dir)?;
    assert_eq!(restored(&repository, RestoreTo::Latest)?, 150_100);
    Ok(())
}

/// S3 lists 1,000 objects a page, and deletes as many a request.
fn listings_go_past_one_page(server: &Server) -> Outcome {
    let repository = server.repository("many", SECRET)?;
    // This limit makes chunks of 4 KiB.
    let (_dir, db) = fresh(deferred(64 * KIB))?;
    let space: Keyspace<u64> = db.typed_keyspace("data")?;
    let mut load = space.bulk_load()?;
    (0..2200).try_for_each(|n| load.put(n, noise(n, 2 * KIB)))?;
    load.commit()?;
    db.back_up_to(&repository)?;
    assert!(db.back_up_to(&repository)?.added_bytes < 100 * KIB as u64);
    assert_eq!(restored(&repository, RestoreTo::Latest)?, 2200);
    space.clear()?;
    db.compact()?;
    db.back_up_to(&repository)?;
    assert!(repository.prune(Keep::Last(1))?.pieces > 1000);
    assert_eq!(repository.prune(Keep::Last(1))?.pieces, 0);
    Ok(())
}

fn a_large_commit_goes_in_pieces(server: &Server) -> Outcome {
    let repository = server.repository("large", SECRET)?;
    let (_dir, db) = fresh(deferred(256 * MIB))?;
    db.back_up_continuously(&repository)?;
    db.sync_backup(PATIENCE)?;
    db.typed_keyspace::<u64>("data")?.put(0, noise(0, 20 * MIB))?;
    db.sync_backup(PATIENCE)?;
    assert_eq!(restored(&repository, RestoreTo::Latest)?, 1);
    Ok(())
}

fn second_writers_and_wrong_secrets_are_refused(server: &Server) -> Outcome {
    let repository = server.repository("contested", SECRET)?;
    let (dir, db) = fresh(Db::options())?;
    db.back_up_continuously(&repository)?;
    db.sync_backup(PATIENCE)?;
    let reader = read_only(&dir)?;
    reader.back_up_continuously(&repository)?;
    let failures = |db: &Db| db.stats().unwrap().backup.unwrap().failures;
    eventually("one of two writers notices", || {
        fill(&db, 0..1).unwrap();
        failures(&db) + failures(&reader) > 0
    });

    let wrong = server.repository("contested", &format!("{SECRET}?"))?;
    let error = wrong.points().unwrap_err();
    assert!(
        error.kind() == ErrorKind::Io && !format!("{error:?} {wrong:?}").contains(SECRET),
        "{error:?}"
    );
    Ok(())
}

#[test]
fn an_address_with_a_secret_is_refused_and_not_repeated() {
    for address in
        [format!("s3://me:{SECRET}@bucket/path"), format!("s3://bucket/path?signature={SECRET}")]
    {
        let error = Repository::open(address).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && !error.to_string().contains(SECRET));
    }
}
