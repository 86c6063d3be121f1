//! AWS's profiles and regions, on MinIO.

use std::fs;

use serde_json::json;

use crate::harness::{ACCESS_KEY, Minio, Mishap, Proxy, SECRET_KEY, Sandbox};

#[test]
fn a_profile_gives_the_keys_the_region_and_the_endpoint() {
    let mut sandbox = Sandbox::new();
    let minio = Minio::in_region(&sandbox, "lake", "eu-west-1");
    minio.put([("a.json".into(), br#"{"id": 1}"#.into())]);
    let proxy = Proxy::to(&minio.address);
    let place = format!(
        "region = eu-west-1\nendpoint_url = http://{}",
        proxy.address
    );
    let keys = format!("aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}");
    let answer = |expiry| {
        json!({"Version": 1, "AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY,
               "Expiration": expiry})
    };
    let config = format!(
        "[default]\n{place}\n\
         [profile keys]\n{place}\n\
         [profile lasting]\n{place}\ncredential_process = sh ask lasting\n\
         [profile expired]\n{place}\ncredential_process = sh ask expired\n\
         [profile broken]\n{place}\ncredential_process = false\n\
         [profile role]\n{place}\nrole_arn = arn:aws:iam::0:role/test\nsource_profile = keys\n\
         [profile empty]\n{place}\n"
    );
    let wrong_keys = "aws_access_key_id = wrong-key\naws_secret_access_key = wrong-secret";
    for (name, text) in [
        ("config", config),
        (
            "credentials",
            format!("[default]\n{wrong_keys}\n[keys]\n{keys}\n"),
        ),
        ("ask", "echo >>$1.calls; cat $1.json".into()),
        ("lasting.json", answer("2999-01-01T00:00:00Z").to_string()),
        ("expired.json", answer("2001-01-01T00:00:00Z").to_string()),
    ] {
        fs::write(sandbox.path(name), text).unwrap();
    }
    sandbox.set("AWS_EC2_METADATA_DISABLED", "true");
    sandbox.set("AWS_CONFIG_FILE", "config");
    sandbox.set("AWS_SHARED_CREDENTIALS_FILE", "credentials");
    let roles = Proxy::to(&minio.address);
    roles.spoil(|_| Some(Mishap::NamedRole));
    sandbox.set("AWS_ENDPOINT_URL_STS", &format!("http://{}", roles.address));
    sandbox.set("REDEAL_LOG", "trace");
    let query = "SELECT * FROM json.`s3://lake/a.json`";
    sandbox.try_sql(query).failed(1, &["InvalidAccessKeyId"]);

    for profile in ["keys", "lasting", "expired", "role"] {
        sandbox.set("AWS_PROFILE", profile);
        let outcome = sandbox.try_sql(query);
        for secret in [ACCESS_KEY, SECRET_KEY] {
            let leak = outcome.stderr.lines().find(|line| line.contains(secret));
            assert_eq!(leak, None, "{profile}");
        }
        assert_eq!(outcome.rows(), [json!({"id": 1})], "{profile}");
    }
    let calls = |name| fs::read(sandbox.path(name)).unwrap().len();
    assert_eq!(calls("lasting.calls"), 1);
    assert!(calls("expired.calls") > 1);
    assert!(proxy.count(|head| head.contains("x-amz-security-token")) > 0);
    assert_eq!(proxy.count(|head| !head.contains("/eu-west-1/s3/")), 0);

    for (profile, status, cause) in [
        ("broken", 1, "the AWS profile gives none"),
        ("empty", 2, "there are no credentials for s3://lake"),
        ("absent", 2, "AWS_PROFILE names the profile absent"),
    ] {
        sandbox.set("AWS_PROFILE", profile);
        sandbox.try_sql(query).failed(status, &[cause]);
    }

    // Keys in the environment come before those of a profile.
    sandbox.set("AWS_PROFILE", "default");
    sandbox.set("AWS_ACCESS_KEY_ID", ACCESS_KEY);
    sandbox.set("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
    assert_eq!(sandbox.sql(query), [json!({"id": 1})]);
}

#[test]
fn one_job_reads_and_writes_buckets_in_two_regions_that_the_environment_does_not_name() {
    let mut sandbox = Sandbox::new();
    let lake = Minio::in_region(&sandbox, "lake", "eu-west-1");
    let far = Minio::in_region(&sandbox, "far", "ap-south-1");
    far.put([("in/a.json".into(), br#"{"id": 1}"#.into())]);
    let lake_address = lake.address.clone();
    let far_address = far.address.clone();
    let proxy = Proxy::routing(move |head| {
        if head.contains(" /far") {
            far_address.clone()
        } else {
            lake_address.clone()
        }
    });
    sandbox.use_s3(&proxy.address);
    sandbox.set("AWS_REGION", "us-west-2");

    let rows = sandbox.sql(
        "CREATE TABLE t AS SELECT * FROM json.`s3://far/in`;
         CREATE TABLE delta.`s3://far/copy` AS SELECT id + 1 AS id FROM t;
         DROP TABLE t;
         SELECT * FROM delta.`s3://far/copy`",
    );
    assert_eq!(rows, [json!({"id": 2})]);
    assert!(lake.files("warehouse/t").is_empty());
    let signed_for = |region: &str| proxy.count(|head| head.contains(&format!("/{region}/s3/")));
    assert!(signed_for("eu-west-1") > 5 && signed_for("ap-south-1") > 5);
    assert!(
        signed_for("us-west-2") < 5,
        "a bucket's region was not remembered"
    );
}
