-- A coordinator of schema 3 checks the schema only when it starts. It leads and stands by through `leader`, so that
-- name is taken from it. The statements for each database then put a view there, which tells it why.
ALTER TABLE leader RENAME TO leadership;
