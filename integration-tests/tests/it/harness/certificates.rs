//! Certificates for servers that speak TLS.

use super::{Process, Sandbox};

impl Sandbox {
    /// Makes `ca.pem`, `other.pem`, and a `cert.pem` with its `key.pem` that the first has signed.
    pub fn make_certificates(&self, host: &str) {
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2";
        let script = format!(
        "{new} -subj /CN=authority -keyout ca.key -out ca.pem; {new} -subj /CN=other -keyout other.key -out other.pem
             {new} -subj /CN=node -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
               -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,IP:{host}"
    );
        Process::start(self.command("sh").args(["-ec", &script]))
            .wait()
            .succeeded();
    }
}
