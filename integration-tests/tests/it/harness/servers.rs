//! etcd and MinIO, as real processes.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use etcd_client::{Certificate, Client, ConnectOptions, GetOptions, Identity, TlsOptions};
use object_store::aws::{AmazonS3, AmazonS3Builder};

use super::objects;
use super::tier::forbid_in_quick_tier;
use super::{Files, Process, Sandbox, eventually};

/// The name of MinIO's only user.
pub const ACCESS_KEY: &str = "test-access-key";
/// The password of MinIO's only user.
pub const SECRET_KEY: &str = "test-secret-key";

/// A loopback address that nothing else uses, so that a server can be started on it twice with no
/// race for its port.
pub fn own_host() -> String {
    static TAKEN: AtomicU32 = AtomicU32::new(1);
    // After the 127, twelve bits tell test processes apart, and twelve count within a process.
    let process = std::process::id() % 4000 + 16;
    let number = TAKEN.fetch_add(1, Ordering::Relaxed) % 4096;
    Ipv4Addr::from(127 << 24 | process << 12 | number).to_string()
}

/// The path of a server's program, which `scripts/server` installs if it is missing.
pub fn program(name: &str) -> String {
    forbid_in_quick_tier(name);
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _alone = INSTALLING.lock();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/server");
    let found = Command::new(script).arg(name).output().unwrap();
    let stderr = String::from_utf8_lossy(&found.stderr);
    assert!(found.status.success(), "{stderr}");
    let stdout = String::from_utf8(found.stdout).unwrap();
    stdout.lines().last().unwrap().to_owned()
}

pub(super) fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(work)
}

/// One member of an etcd cluster.
pub struct Etcd {
    /// The address for clients.
    pub url: String,
    /// The command that started the member, kept for [`Self::restart`].
    command: Command,
    process: Option<Process>,
}

impl Etcd {
    /// Starts the members of one etcd cluster, one on each host.
    pub fn cluster(sandbox: &Sandbox, hosts: &[String]) -> Vec<Self> {
        Self::start(sandbox, hosts, "http", &[])
    }

    /// Starts an etcd that shows the sandbox's `cert.pem`. It takes only clients with a certificate
    /// that `ca.pem` has signed.
    pub fn with_tls(sandbox: &Sandbox, host: &str) -> Self {
        let flags = [
            "--cert-file=cert.pem",
            "--key-file=key.pem",
            "--trusted-ca-file=ca.pem",
            "--client-cert-auth",
        ];
        Self::start(sandbox, &[host.into()], "https", &flags).remove(0)
    }

    /// Starts an etcd whose database may have so many bytes.
    pub fn with_quota(sandbox: &Sandbox, host: &str, bytes: usize) -> Self {
        let flag = format!("--quota-backend-bytes={bytes}");
        Self::start(sandbox, &[host.into()], "http", &[&flag]).remove(0)
    }

    /// Makes an etcd with TLS ask for the user `root` with this password.
    pub fn require_login(
        &self,
        sandbox: &Sandbox,
        password: &str,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let pem = |name| std::fs::read(sandbox.path(name));
        let authority = Certificate::from_pem(pem("ca.pem")?);
        let identity = Identity::from_pem(pem("cert.pem")?, pem("key.pem")?);
        let tls = TlsOptions::new()
            .ca_certificate(authority)
            .identity(identity);
        let options = ConnectOptions::new().with_tls(tls);
        block_on(async {
            let mut client = Client::connect([&self.url], Some(options)).await?;
            client.user_add("root", password, None).await?;
            client.user_grant_role("root", "root").await?;
            client.auth_enable().await?;
            Ok(())
        })
    }

    fn start(sandbox: &Sandbox, hosts: &[String], scheme: &str, flags: &[&str]) -> Vec<Self> {
        let peer_url = |host: &str| format!("http://{host}:23800");
        let peers: Vec<_> = hosts
            .iter()
            .map(|host| format!("{host}={}", peer_url(host)))
            .collect();
        let mut members = Vec::new();
        for host in hosts {
            let url = format!("{scheme}://{host}:23790");
            let mut command = sandbox.command(program("etcd"));
            command
                .args(["--name", host])
                .args(["--data-dir", &format!("etcd-{host}")])
                .args(["--initial-cluster", &peers.join(",")])
                .args(["--listen-client-urls", &url])
                .args(["--advertise-client-urls", &url])
                .args(["--listen-peer-urls", &peer_url(host)])
                .args(["--initial-advertise-peer-urls", &peer_url(host)])
                .args(flags);
            let process = Some(Process::start(&mut command));
            members.push(Self {
                url,
                command,
                process,
            });
        }
        members
    }

    /// Kills the member. Its data stays.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts the member again, on its old address and data.
    pub fn restart(&mut self) {
        self.process = Some(Process::start(&mut self.command));
    }

    /// Stops the member with SIGSTOP.
    pub fn freeze(&self) {
        self.process.as_ref().unwrap().signal("STOP");
    }

    /// Stores a value. The key is whole: unlike those of [`Self::contents`], it has its prefix.
    pub fn put(&self, key: &str, value: &[u8]) {
        eventually("etcd takes a value", || {
            block_on(async {
                let mut client = Client::connect([&self.url], None).await.ok()?;
                client.put(key, value, None).await.ok()
            })
        });
    }

    /// Everything that redeal has stored, by its key without the prefix that names the warehouse.
    pub fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let found = block_on(async {
            let mut client = Client::connect([&self.url], None).await.unwrap();
            let by_prefix = GetOptions::new().with_prefix();
            client.get("redeal/", Some(by_prefix)).await.unwrap()
        });
        let mut contents = BTreeMap::new();
        for entry in found.kvs() {
            let name = entry.key_str().unwrap().splitn(3, '/').last().unwrap();
            contents.insert(name.to_owned(), entry.value().to_vec());
        }
        contents
    }
}

/// A MinIO server with one bucket.
pub struct Minio {
    pub address: String,
    bucket: String,
    region: Option<String>,
    _process: Process,
}

impl Minio {
    /// Starts a server with the bucket `lake`, and waits until it is ready.
    pub fn start(sandbox: &Sandbox) -> Self {
        Self::at(sandbox, &own_host())
    }

    /// Does the same on a host that is given.
    pub fn at(sandbox: &Sandbox, host: &str) -> Self {
        Self::launch(sandbox, host, "minio", "lake", None)
    }

    /// Starts a server that refuses every request which is signed for another region.
    pub fn in_region(sandbox: &Sandbox, bucket: &str, region: &str) -> Self {
        let folder = format!("minio-{region}");
        Self::launch(sandbox, &own_host(), &folder, bucket, Some(region))
    }

    fn launch(
        sandbox: &Sandbox,
        host: &str,
        folder: &str,
        bucket: &str,
        region: Option<&str>,
    ) -> Self {
        let address = format!("{host}:19000");
        std::fs::create_dir_all(sandbox.path(folder).join(bucket)).unwrap();
        let mut command = sandbox.command(program("minio"));
        command
            .args(["server", folder, "--quiet"])
            .args(["--certs-dir", "minio-certs"])
            .args(["--address", &address])
            .env("MINIO_ROOT_USER", ACCESS_KEY)
            .env("MINIO_ROOT_PASSWORD", SECRET_KEY)
            .envs(region.map(|region| ("MINIO_SITE_REGION", region)))
            .env("MINIO_UPDATE", "off")
            .env("MINIO_BROWSER", "off")
            .env("MINIO_CALLHOME_ENABLE", "off");
        let minio = Self {
            _process: Process::start(&mut command),
            address,
            bucket: bucket.into(),
            region: region.map(str::to_owned),
        };
        eventually("MinIO is ready", || minio.is_ready(sandbox).then_some(()));
        minio
    }

    /// Asks from inside the sandbox, which may have a network of its own.
    fn is_ready(&self, sandbox: &Sandbox) -> bool {
        let socket = format!("/dev/tcp/{}", self.address.replace(':', "/"));
        let request = r"GET /minio/health/cluster HTTP/1.0\r\nHost: localhost\r\n\r\n";
        let probe = format!("exec 3<>{socket}; printf '{request}' >&3; cat <&3");
        let mut bash = sandbox.command("bash");
        let reply = bash.args(["-ec", &probe]).output().unwrap();
        reply.stdout.starts_with(b"HTTP/1.0 200")
    }

    fn client(&self) -> AmazonS3 {
        AmazonS3Builder::new()
            .with_bucket_name(&self.bucket)
            .with_region(self.region.as_deref().unwrap_or("us-east-1"))
            .with_endpoint(format!("http://{}", self.address))
            .with_allow_http(true)
            .with_access_key_id(ACCESS_KEY)
            .with_secret_access_key(SECRET_KEY)
            .build()
            .unwrap()
    }

    /// Stores each file's bytes under its key.
    pub fn put(&self, files: impl IntoIterator<Item = (String, Vec<u8>)>) {
        objects::put(&self.client(), files);
    }

    /// The objects below a prefix, by the rest of their keys. An object that vanishes meanwhile is
    /// left out.
    pub fn files(&self, prefix: &str) -> Files {
        objects::below(&self.client(), prefix)
    }
}

impl Sandbox {
    /// Puts the warehouse of every process that is started from now on into the bucket `lake`.
    /// `address` is that of MinIO, or of a proxy before it.
    pub fn use_s3(&mut self, address: &str) {
        self.set("AWS_ENDPOINT_URL", &format!("http://{address}"));
        self.set("AWS_ACCESS_KEY_ID", ACCESS_KEY);
        self.set("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
        self.set("AWS_EC2_METADATA_DISABLED", "true");
        self.set("AWS_REGION", "us-east-1");
        self.set("REDEAL_WAREHOUSE", "s3://lake/warehouse");
    }
}
