"""The schema, as the steps that build it. A store records how many it has had. Add steps; never change one."""

MIGRATIONS = (
    """
    CREATE TABLE fleet (founded_at REAL NOT NULL, last_job_id INTEGER NOT NULL);

    CREATE TABLE devices (
        name TEXT PRIMARY KEY,
        tags TEXT NOT NULL,
        district TEXT,
        lat REAL,
        lon REAL,
        token_sha256 BLOB UNIQUE,
        token_expires_at REAL,
        public_key BLOB,
        enrolled_at REAL,
        revoked_at REAL,
        heard_at REAL
    );
    CREATE TABLE certificates (
        serial TEXT PRIMARY KEY,
        device TEXT NOT NULL REFERENCES devices,
        pem TEXT NOT NULL,
        expires_at REAL NOT NULL,
        revoked_at REAL
    );
    CREATE INDEX certificates_by_device ON certificates (device);

    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        plan BLOB NOT NULL,
        submitted_at REAL NOT NULL,
        state TEXT NOT NULL DEFAULT 'running',
        round INTEGER NOT NULL DEFAULT 0,
        version INTEGER NOT NULL DEFAULT 0,
        served INTEGER NOT NULL DEFAULT 0,
        bytes_up INTEGER NOT NULL DEFAULT 0,
        bytes_down INTEGER NOT NULL DEFAULT 0,
        floor INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE parts (
        job_id INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        kind TEXT NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (job_id, kind)
    );
    CREATE TABLE rounds (
        job_id INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        round INTEGER NOT NULL,
        at REAL NOT NULL,
        version INTEGER NOT NULL,
        contributors INTEGER NOT NULL,
        accepted INTEGER NOT NULL,
        rejected INTEGER NOT NULL,
        abandoned INTEGER NOT NULL,
        bytes_up INTEGER NOT NULL,
        bytes_down INTEGER NOT NULL,
        PRIMARY KEY (job_id, round)
    ) WITHOUT ROWID;
    CREATE TABLE trials (
        job_id INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        round INTEGER NOT NULL,
        at REAL NOT NULL,
        verdict BLOB NOT NULL,
        PRIMARY KEY (job_id, round)
    );
    CREATE TABLE models (
        job_id INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        version INTEGER NOT NULL,
        round INTEGER NOT NULL,
        at REAL NOT NULL,
        withdrawn INTEGER NOT NULL,
        weights BLOB NOT NULL,
        PRIMARY KEY (job_id, version)
    );
    CREATE TABLE survivors (
        job_id INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        cohort INTEGER NOT NULL,
        names TEXT NOT NULL,
        PRIMARY KEY (job_id, cohort)
    ) WITHOUT ROWID;

    CREATE TABLE audit (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        at REAL NOT NULL,
        actor TEXT NOT NULL,
        action TEXT NOT NULL,
        subject TEXT NOT NULL,
        detail TEXT NOT NULL
    );
    """,
)

# Every table with its key, each after those that it refers to.
TABLES = {
    "fleet": ("founded_at",),
    "devices": ("name",),
    "certificates": ("serial",),
    "jobs": ("id",),
    "parts": ("job_id", "kind"),
    "rounds": ("job_id", "round"),
    "trials": ("job_id", "round"),
    "models": ("job_id", "version"),
    "survivors": ("job_id", "cohort"),
    "audit": ("id",),
}
