-- The tables of the `decoders` target, whose input starts with a byte that chooses one, in this order.
-- `seeds.py` fills those before `protobuf_orders` with the rows of `sample`. A table of Kafka is only ever planned.

CREATE TABLE csv_plain (
  id INT, name STRING, ok BOOLEAN, big BIGINT, ratio FLOAT, score DOUBLE, price DECIMAL(10, 2), data BYTES,
  dt DATE, tm TIME(3), ts TIMESTAMP(3), instant TIMESTAMP_LTZ(6), tags ARRAY<STRING>, line ROW<item STRING, n INT>
) WITH ('connector' = 'filesystem', 'path' = 'csv_plain', 'format' = 'csv');

CREATE TABLE csv_short (id INT NOT NULL, name STRING, score DOUBLE)
WITH ('connector' = 'filesystem', 'path' = 'csv_short', 'format' = 'csv', 'csv.ignore-parse-errors' = 'true');

CREATE TABLE csv_texts (name STRING, note STRING) WITH ('connector' = 'filesystem', 'path' = 'csv_texts', 'format' = 'csv');

CREATE TABLE csv_dialect WITH (
  'path' = 'csv_dialect', 'csv.field-delimiter' = '§', 'csv.escape-character' = '\', 'csv.null-literal' = '\N',
  'csv.trim-spaces' = 'true', 'csv.allow-comments' = 'true', 'csv.ignore-trailing-unmappable' = 'true'
) LIKE csv_plain;

CREATE TABLE json_plain (totals MAP<STRING, BIGINT>, lines ARRAY<ROW<item STRING, n INT>>)
WITH ('path' = 'json_plain', 'format' = 'json') LIKE csv_plain;

CREATE TABLE json_lenient WITH ('path' = 'json_lenient', 'json.ignore-parse-errors' = 'true') LIKE json_plain;
CREATE TABLE debezium WITH ('path' = 'debezium', 'format' = 'debezium-json') LIKE json_plain;
CREATE TABLE canal WITH ('path' = 'canal', 'format' = 'canal-json') LIKE json_plain;
CREATE TABLE maxwell WITH ('path' = 'maxwell', 'format' = 'maxwell-json') LIKE json_plain;
CREATE TABLE ogg WITH ('path' = 'ogg', 'format' = 'ogg-json') LIKE json_plain;
CREATE TABLE avro_plain WITH ('path' = 'avro_plain', 'format' = 'avro', 'avro.codec' = 'null') LIKE json_plain;
CREATE TABLE avro_json WITH ('path' = 'avro_json', 'avro.codec' = 'deflate', 'avro.encoding' = 'json') LIKE avro_plain;

CREATE TABLE parquet_plain WITH ('path' = 'parquet_plain', 'format' = 'parquet', 'parquet.compression' = 'UNCOMPRESSED')
LIKE json_plain;

CREATE TABLE raw_text (name STRING) WITH ('connector' = 'filesystem', 'path' = 'raw_text', 'format' = 'raw');

CREATE TABLE protobuf_orders (
  id BIGINT, name STRING, gift BOOLEAN, token BYTES, weight FLOAT, score DOUBLE, change SMALLINT, stock BIGINT,
  `hash` DECIMAL(20, 0), state STRING, codes ARRAY<INT>, lines ARRAY<ROW<item STRING, `count` INT>>,
  totals MAP<STRING, BIGINT>, placed TIMESTAMP_LTZ(9), price ROW<cents BIGINT, currency STRING, parts ARRAY<INT>>,
  address STRING, pickup ROW<item STRING>, parent ROW<id BIGINT, tags ARRAY<STRING>>
) WITH (
  'connector' = 'kafka', 'topic' = 'none', 'properties.bootstrap.servers' = 'none',
  'scan.startup.mode' = 'earliest-offset', 'format' = 'protobuf',
  'protobuf.message-class-name' = 'shop.Order', 'protobuf.schema-file' = '$REPOSITORY/tests/peers/protos/web_shop.proto'
);

CREATE TABLE csv_notation WITH (
  'csv.field-delimiter' = ';', 'csv.decimal-separator' = ',', 'csv.thousands-separator' = '.', 'csv.skip-first-lines' = '1',
  'csv.skip-last-lines' = '1', 'csv.date-pattern' = 'd.M.yyyy', 'csv.timestamp-pattern' = 'd MMM yyyy[ h:mm a][XXX]',
  'source.charset' = 'windows-1252'
) LIKE csv_plain;

CREATE VIEW sample AS SELECT
  id, name, name AS note, id > 1 AS ok, id * 3000000000 AS big, CAST(id AS FLOAT) / 3 AS ratio, id * 1e10 AS score,
  id * 19.99 AS price, CAST(name AS BYTES) AS data, DATE '2024-05-06' AS dt, TIME '07:08:09.123' AS tm,
  TIMESTAMP '2024-05-06 07:08:09.123' AS ts, TO_TIMESTAMP_LTZ(id, 3) AS instant, ARRAY[name, 'x'] AS tags,
  ROW(name, id) AS line, MAP['a', id, 'b', 2] AS totals, ARRAY[ROW(name, id)] AS lines
FROM (VALUES (1, 'Ada'), (2, 'say "é", twice'), (3, CAST(NULL AS STRING))) AS t (id, name);
