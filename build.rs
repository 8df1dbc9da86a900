fn main() {
    // These folders are compiled into the binary.
    for folder in ["migrations", "config", "schemas"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    // Names the PostgreSQL archive to download.
    println!("cargo::rustc-env=TARGET={}", std::env::var("TARGET").expect("cargo sets TARGET"));
}
