BEGIN TRANSACTION;
CREATE TABLE tw_apps (
	id INTEGER NOT NULL, 
	name VARCHAR(128) NOT NULL, 
	spec TEXT NOT NULL, 
	xxl_token VARCHAR(256), 
	fires_from BIGINT NOT NULL, 
	held_from BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "tw_apps" VALUES(1,'shop','{"description":"","addresses":[],"xxl_only_listed":false,"xxl_scripts":false,"xxl_without_token":false,"max_concurrent":null,"alerts":null}','xxl-secret',0,4611686018427387904);
INSERT INTO "tw_apps" VALUES(2,'legacy','{"description":"","addresses":[],"xxl_only_listed":false,"xxl_scripts":true,"xxl_without_token":false,"max_concurrent":3,"alerts":null}','xxl-secret',0,4611686018427387904);
CREATE TABLE tw_audit (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	at BIGINT NOT NULL, 
	actor VARCHAR(160) NOT NULL, 
	action VARCHAR(32) NOT NULL, 
	app_id BIGINT, 
	target VARCHAR(400) NOT NULL, 
	old_values TEXT, 
	new_values TEXT
);
INSERT INTO "tw_audit" VALUES(1,1893456000500,'the administrator''s token','app.create',1,'shop',NULL,'{"xxl_token":"(changed)","token":"(changed)"}');
INSERT INTO "tw_audit" VALUES(2,1893456000500,'the administrator''s token','app.create',2,'legacy',NULL,'{"xxl_scripts":true,"max_concurrent":3,"xxl_token":"(changed)"}');
INSERT INTO "tw_audit" VALUES(3,1893456000500,'the administrator''s token','calendar.create',NULL,'china',NULL,'{"description":"","country":"CN","weekend":null,"holidays":["2030-10-01..2030-10-07"],"working_days":[],"known_years":[2030],"blackouts":[]}');
INSERT INTO "tw_audit" VALUES(4,1893456000500,'the administrator''s token','channel.create',NULL,'ops',NULL,'{"description":"","default":false,"url":"(changed)"}');
INSERT INTO "tw_audit" VALUES(5,1893456000500,'the administrator''s token','job.create',2,'legacy/script',NULL,'{"script":{"language":"shell","source":"echo 😀\n"}}');
INSERT INTO "tw_audit" VALUES(6,1893456000500,'the administrator''s token','job.create',1,'shop/nightly',NULL,'{"cron":"0 0 2 * * ?","zone":"Asia/Shanghai","handler":"work"}');
INSERT INTO "tw_audit" VALUES(7,1893456000500,'the administrator''s token','job.create',1,'shop/结算',NULL,'{"every":"1h","jitter":"1m","calendar":"china","handler":"work"}');
INSERT INTO "tw_audit" VALUES(8,1893456000500,'the administrator''s token','job.create',1,'shop/sharded',NULL,'{"handler":"work","shards":2,"retries":1,"retry_delay":"1m"}');
INSERT INTO "tw_audit" VALUES(9,1893456000500,'the administrator''s token','job.create',1,'shop/child',NULL,'{"depends_on":["sharded"],"handler":"work","keep":{"count":5}}');
INSERT INTO "tw_audit" VALUES(10,1893456000500,'the administrator''s token','job.update',1,'shop/nightly','{"cron":"0 0 2 * * ?","zone":"Asia/Shanghai","params":""}','{"cron":"0 30 2 * * ?","zone":null,"params":"edited"}');
INSERT INTO "tw_audit" VALUES(11,1893456000500,'the administrator''s token','user.create',NULL,'ann',NULL,'{"id":2,"name":"ann","admin":false,"roles":{"shop":"operator"},"scripts":false,"disabled":false,"has_password":true,"password":"(changed)"}');
INSERT INTO "tw_audit" VALUES(12,1893456000500,'the administrator''s token','job.trigger',1,'shop/sharded',NULL,'{"params":null,"executor":null}');
CREATE TABLE tw_calendars (
	name VARCHAR(128) NOT NULL, 
	spec TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "tw_calendars" VALUES('china','{"description":"","country":"CN","weekend":null,"holidays":["2030-10-01..2030-10-07"],"working_days":[],"known_years":[2030],"blackouts":[]}');
CREATE TABLE tw_channels (
	name VARCHAR(128) NOT NULL, 
	description TEXT NOT NULL, 
	is_default BOOLEAN NOT NULL, 
	kind VARCHAR(16) NOT NULL, 
	service VARCHAR(255) NOT NULL, 
	url TEXT NOT NULL, 
	secret VARCHAR(256), 
	delivered_at BIGINT, 
	error TEXT, 
	PRIMARY KEY (name)
);
INSERT INTO "tw_channels" VALUES('ops','',0,'apprise','JSON','json://127.0.0.1:9/hook',NULL,NULL,NULL);
CREATE TABLE tw_counters (
	name VARCHAR(64) NOT NULL, 
	value BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "tw_counters" VALUES('alerts',1);
INSERT INTO "tw_counters" VALUES('run',1008);
INSERT INTO "tw_counters" VALUES('definitions',9);
INSERT INTO "tw_counters" VALUES('app',2);
INSERT INTO "tw_counters" VALUES('user',2);
INSERT INTO "tw_counters" VALUES('job',5);
CREATE TABLE tw_due (
	job_id INTEGER NOT NULL, 
	app_id BIGINT NOT NULL, 
	next_due_at BIGINT NOT NULL, 
	PRIMARY KEY (job_id)
);
INSERT INTO "tw_due" VALUES(2,1,1893465000000);
INSERT INTO "tw_due" VALUES(3,1,1893456032141);
CREATE TABLE tw_edges (
	child_id BIGINT NOT NULL, 
	parent_app_id BIGINT NOT NULL, 
	parent_name VARCHAR(128) NOT NULL, 
	child_app_id BIGINT NOT NULL, 
	PRIMARY KEY (child_id, parent_app_id, parent_name)
);
INSERT INTO "tw_edges" VALUES(5,1,'sharded',1);
CREATE TABLE tw_executors (
	app_id BIGINT NOT NULL, 
	name VARCHAR(255) NOT NULL, 
	profile TEXT NOT NULL, 
	PRIMARY KEY (app_id, name)
);
CREATE TABLE tw_failures (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	app_id BIGINT NOT NULL, 
	job_id BIGINT NOT NULL, 
	run_id BIGINT NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	reason VARCHAR(32), 
	failed_at BIGINT NOT NULL, 
	run_count BIGINT NOT NULL
);
CREATE TABLE tw_imported (
	app_id BIGINT NOT NULL, 
	old_id BIGINT NOT NULL, 
	old_added_at BIGINT NOT NULL, 
	job_id BIGINT NOT NULL, 
	name VARCHAR(128) NOT NULL, 
	version INTEGER NOT NULL, 
	paused BOOLEAN NOT NULL, 
	PRIMARY KEY (app_id, old_id)
);
CREATE TABLE tw_incidents (
	id INTEGER NOT NULL, 
	app_id BIGINT NOT NULL, 
	job_id BIGINT NOT NULL, 
	topic VARCHAR(160) NOT NULL, 
	opened_at BIGINT NOT NULL, 
	cause VARCHAR(32) NOT NULL, 
	last_at BIGINT NOT NULL, 
	closed_at BIGINT NOT NULL, 
	resolution VARCHAR(16), 
	run_count BIGINT NOT NULL, 
	run_id BIGINT, 
	due_at BIGINT NOT NULL, 
	fire_key BIGINT NOT NULL, 
	message TEXT, 
	tentative BOOLEAN NOT NULL, 
	flapping BOOLEAN NOT NULL, 
	notify_at BIGINT, 
	audience TEXT NOT NULL, 
	told TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE tw_job_versions (
	job_id BIGINT NOT NULL, 
	version INTEGER NOT NULL, 
	spec TEXT NOT NULL, 
	saved_at BIGINT NOT NULL, 
	PRIMARY KEY (job_id, version)
);
INSERT INTO "tw_job_versions" VALUES(2,1,'{"cron":"0 0 2 * * ?","zone":"Asia/Shanghai","handler":"work"}',1893456000500);
CREATE TABLE tw_jobs (
	id INTEGER NOT NULL, 
	app_id BIGINT NOT NULL, 
	name VARCHAR(128) NOT NULL, 
	tombstone BIGINT NOT NULL, 
	retired BOOLEAN NOT NULL, 
	spec TEXT NOT NULL, 
	timed BOOLEAN NOT NULL, 
	source VARCHAR(16) NOT NULL, 
	version INTEGER NOT NULL, 
	updated_at BIGINT NOT NULL, 
	script_updated_at BIGINT NOT NULL, 
	paused_at BIGINT, 
	calendar VARCHAR(128), 
	search TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "tw_jobs" VALUES(1,2,'script',0,0,'{"script":{"language":"shell","source":"echo 😀\n"}}',0,'file',1,1893456000500,1893456000500,1893456000500,NULL,'script


');
INSERT INTO "tw_jobs" VALUES(2,1,'nightly',0,0,'{"cron":"0 30 2 * * ?","handler":"work","params":"edited"}',1,'file',2,1893456000500,1893456000500,NULL,NULL,'nightly
work

');
INSERT INTO "tw_jobs" VALUES(3,1,'结算',0,0,'{"every":"1h","jitter":"1m","calendar":"china","handler":"work"}',1,'file',1,1893456000500,1893456000500,NULL,'china','结算
work

');
INSERT INTO "tw_jobs" VALUES(4,1,'sharded',0,0,'{"handler":"work","shards":2,"retries":1,"retry_delay":"1m"}',0,'file',1,1893456000500,1893456000500,NULL,NULL,'sharded
work

');
INSERT INTO "tw_jobs" VALUES(5,1,'child',0,0,'{"depends_on":["sharded"],"handler":"work","keep":{"count":5}}',0,'file',1,1893456000500,1893456000500,NULL,NULL,'child
work

');
CREATE TABLE tw_leaders (
	app_id INTEGER NOT NULL, 
	node_id VARCHAR(32), 
	epoch BIGINT NOT NULL, 
	mark BIGINT NOT NULL, 
	PRIMARY KEY (app_id)
);
INSERT INTO "tw_leaders" VALUES(1,NULL,1893456000500,0);
INSERT INTO "tw_leaders" VALUES(2,NULL,1893456000500,0);
CREATE TABLE tw_login_failures (
	subject VARCHAR(64) NOT NULL, 
	period BIGINT NOT NULL, 
	attempts BIGINT NOT NULL, 
	PRIMARY KEY (subject, period)
);
CREATE TABLE tw_nodes (
	id VARCHAR(32) NOT NULL, 
	address VARCHAR(255) NOT NULL, 
	version VARCHAR(32) NOT NULL, 
	schema_revision VARCHAR(32) NOT NULL, 
	started_at BIGINT NOT NULL, 
	seen_at BIGINT NOT NULL, 
	clock_offset_ms BIGINT NOT NULL, 
	leaving BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE tw_notes (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	app_id BIGINT NOT NULL, 
	request BIGINT NOT NULL, 
	body TEXT NOT NULL
);
CREATE TABLE tw_outbox (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	channel VARCHAR(128) NOT NULL, 
	recipient VARCHAR(255) NOT NULL, 
	events TEXT NOT NULL, 
	event_count INTEGER NOT NULL, 
	created_at BIGINT NOT NULL, 
	next_try_at BIGINT NOT NULL, 
	attempts INTEGER NOT NULL
);
CREATE TABLE tw_refusals (
	app_name VARCHAR(128) NOT NULL, 
	address VARCHAR(255) NOT NULL, 
	reason TEXT NOT NULL, 
	seen_at BIGINT NOT NULL, 
	PRIMARY KEY (app_name, address)
);
CREATE TABLE tw_releases (
	app_id BIGINT NOT NULL, 
	digest VARCHAR(64) NOT NULL, 
	declared TEXT NOT NULL, 
	arrived_at BIGINT NOT NULL, 
	left_at BIGINT, 
	PRIMARY KEY (app_id, digest)
);
INSERT INTO "tw_releases" VALUES(1,'aed2eeea6097049c19fece85674764d3d3283a10db636b9b878b0b035177d385','{"handlers":["work"],"jobs":{}}',1893456000500,1893456000500);
CREATE TABLE tw_run_logs (
	run_id BIGINT NOT NULL, 
	app_id BIGINT NOT NULL, 
	start BIGINT NOT NULL, 
	content TEXT NOT NULL, 
	PRIMARY KEY (run_id, app_id, start)
);
INSERT INTO "tw_run_logs" VALUES(1,1,0,'第一行
');
CREATE TABLE tw_runs (
	id INTEGER NOT NULL, 
	app_id BIGINT NOT NULL, 
	job_id BIGINT NOT NULL, 
	due_at BIGINT NOT NULL, 
	fire_key BIGINT NOT NULL, 
	shard_index INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	cause VARCHAR(16) NOT NULL, 
	due_count BIGINT NOT NULL, 
	last_due_at BIGINT, 
	params TEXT, 
	inputs TEXT, 
	shard_total INTEGER NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	reason VARCHAR(32), 
	executor VARCHAR(255), 
	ready_at BIGINT NOT NULL, 
	sent_at BIGINT, 
	started_at BIGINT, 
	finished_at BIGINT, 
	progress DOUBLE, 
	message TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "tw_runs" VALUES(1,1,4,1893456000500,1985432519181242132,0,1,'trigger',1,NULL,NULL,NULL,2,'succeeded',NULL,'a#9936419e',1893456000500,1893456000500,1893456000500,1893456000500,NULL,'done');
INSERT INTO "tw_runs" VALUES(2,1,4,1893456000500,1985432519181242132,1,1,'trigger',1,NULL,NULL,NULL,2,'failed','handler_error','a#9936419e',1893456000500,1893456000500,1893456000500,1893456000500,NULL,'broken');
INSERT INTO "tw_runs" VALUES(3,1,4,1893456000500,1985432519181242132,1,2,'trigger',1,NULL,NULL,NULL,2,'waiting','retry_delay',NULL,1893456060500,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE tw_schema (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT tw_schema_pkc PRIMARY KEY (version_num)
);
INSERT INTO "tw_schema" VALUES('0002');
CREATE TABLE tw_settings (
	name VARCHAR(64) NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "tw_settings" VALUES('oldest_node','0001');
INSERT INTO "tw_settings" VALUES('cluster_id','d11c3d243928bb85');
INSERT INTO "tw_settings" VALUES('zone','UTC');
INSERT INTO "tw_settings" VALUES('given_admin_password_hash','$argon2id$v=19$m=19456,t=2,p=1$BwoYeyKf4Jcr0zB6B1CAdA$XnJhqpy7Leku3aCwk/F2aKJoAGPI48gq14raThzNrMU');
CREATE TABLE tw_silences (
	id INTEGER NOT NULL, 
	app_id BIGINT NOT NULL, 
	job_id BIGINT NOT NULL, 
	ends_at BIGINT NOT NULL, 
	note TEXT NOT NULL, 
	created_by VARCHAR(160) NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE tw_tokens (
	digest VARCHAR(64) NOT NULL, 
	kind VARCHAR(16) NOT NULL, 
	owner_id BIGINT NOT NULL, 
	label VARCHAR(255) NOT NULL, 
	created_at BIGINT NOT NULL, 
	expires_at BIGINT, 
	PRIMARY KEY (digest)
);
INSERT INTO "tw_tokens" VALUES('901d2530ff01176e7fc4a669cc3f8e59f3f8488c24fc2a202b68dec87a299ed1','admin',0,'',1893456000500,NULL);
INSERT INTO "tw_tokens" VALUES('88cc4600551e64b7cb97dd7f63ebad405255e5d17bdd71ee9fe1ed5cc20d0b3b','app',1,'',1893456000500,NULL);
CREATE TABLE tw_totals (
	hour BIGINT NOT NULL, 
	app_id BIGINT NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	run_count BIGINT NOT NULL, 
	started_count BIGINT NOT NULL, 
	lateness_sum_ms BIGINT NOT NULL, 
	late_count BIGINT NOT NULL, 
	PRIMARY KEY (hour, app_id, state)
);
INSERT INTO "tw_totals" VALUES(1893456000000,1,'succeeded',1,1,0,0);
INSERT INTO "tw_totals" VALUES(1893456000000,1,'failed',1,1,0,0);
CREATE TABLE tw_triggers (
	job_id BIGINT NOT NULL, 
	idempotency_key VARCHAR(64) NOT NULL, 
	params_digest VARCHAR(64) NOT NULL, 
	due_at BIGINT NOT NULL, 
	fire_key BIGINT NOT NULL, 
	PRIMARY KEY (job_id, idempotency_key)
);
CREATE TABLE tw_users (
	id INTEGER NOT NULL, 
	name VARCHAR(128) NOT NULL, 
	password_hash VARCHAR(255), 
	rights TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "tw_users" VALUES(1,'admin','$argon2id$v=19$m=19456,t=2,p=1$BwoYeyKf4Jcr0zB6B1CAdA$XnJhqpy7Leku3aCwk/F2aKJoAGPI48gq14raThzNrMU','{"admin":true,"roles":{},"scripts":false,"disabled":false}');
INSERT INTO "tw_users" VALUES(2,'ann','$argon2id$v=19$m=19456,t=2,p=1$qBTHl4AnBIBMkw8TFzPbTw$B4/nwL/DJqaq/f8s0OpbYPpWJyiILM3LcHN2punNzgA','{"admin":false,"roles":{"1":"operator"},"scripts":false,"disabled":false}');
CREATE TABLE tw_watches (
	job_id INTEGER NOT NULL, 
	since BIGINT NOT NULL, 
	check_at BIGINT, 
	running_ms BIGINT, 
	PRIMARY KEY (job_id)
);
CREATE UNIQUE INDEX tw_apps_name ON tw_apps (name);
CREATE INDEX tw_tokens_owner ON tw_tokens (kind, owner_id);
CREATE UNIQUE INDEX tw_jobs_name ON tw_jobs (app_id, name, tombstone);
CREATE INDEX tw_jobs_calendar ON tw_jobs (calendar);
CREATE INDEX tw_due_next ON tw_due (app_id, next_due_at);
CREATE UNIQUE INDEX tw_runs_fire ON tw_runs (job_id, due_at, fire_key, shard_index, attempt);
CREATE INDEX tw_runs_state ON tw_runs (state, app_id, id);
CREATE INDEX tw_edges_parent ON tw_edges (parent_app_id, parent_name);
CREATE UNIQUE INDEX tw_users_name ON tw_users (name);
CREATE INDEX tw_audit_actor ON tw_audit (actor, id);
CREATE INDEX tw_audit_target ON tw_audit (target, id);
CREATE INDEX tw_audit_app ON tw_audit (app_id, id);
CREATE INDEX tw_incidents_app ON tw_incidents (app_id, id);
CREATE INDEX tw_incidents_notify ON tw_incidents (notify_at);
CREATE INDEX tw_incidents_closed ON tw_incidents (closed_at, id);
CREATE INDEX tw_incidents_job ON tw_incidents (job_id, closed_at);
CREATE INDEX tw_watches_running ON tw_watches (running_ms);
CREATE INDEX tw_watches_check ON tw_watches (check_at);
CREATE INDEX tw_outbox_destination ON tw_outbox (channel, recipient, id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('tw_audit',12);
INSERT INTO "sqlite_sequence" VALUES('tw_notes',6);
COMMIT;
