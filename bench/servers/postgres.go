//go:build unix

package main

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

// connectionLimit has each request connect, as a role that may have 12 connections, for a query of 50 ms.
func connectionLimit(ctx context.Context, b *sandbox) (request, error) {
	db, err := startPostgres(ctx, b)
	if err != nil {
		return nil, err
	}
	send := func(ctx context.Context, _ int) error {
		const tooManyConnections = "53300"
		err := db.once(ctx, "app", "SELECT pg_sleep(0.05)")
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == tooManyConnections {
			return errRefused
		}
		return err
	}
	return send, db.once(ctx, "admin", fmt.Sprintf("CREATE ROLE app LOGIN CONNECTION LIMIT 12 PASSWORD '%s'", db.password))
}

// hotRows has each request lock one of four rows, chosen by chance, for 10 ms. None is ever refused.
func hotRows(ctx context.Context, b *sandbox) (request, error) {
	db, err := startPostgres(ctx, b)
	if err != nil {
		return nil, err
	}
	pool := make(chan *pgconn.PgConn, guess)
	for range guess {
		conn, err := db.connect(ctx, "admin")
		if err != nil {
			return nil, err
		}
		b.onClose(func() { conn.Close(ctx) })
		pool <- conn
	}
	send := func(ctx context.Context, _ int) error {
		conn := <-pool
		defer func() { pool <- conn }()
		// The statements of one query are one transaction.
		return conn.Exec(ctx, fmt.Sprintf("UPDATE counters SET n = n + 1 WHERE id = %d; SELECT pg_sleep(0.01)", rand.IntN(4))).Close()
	}
	return send, db.once(ctx, "admin", "CREATE TABLE counters AS SELECT generate_series(0, 3) AS id, 0 AS n")
}

// A database has a password because every user of the machine can reach its port.
type database struct{ address, password string }

func startPostgres(ctx context.Context, b *sandbox) (database, error) {
	db := database{b.address(), cryptorand.Text()}
	initdb, err := find("initdb", "postgresql")
	if err != nil {
		return db, err
	}
	passwordFile := filepath.Join(b.dir, "password")
	if err := os.WriteFile(passwordFile, []byte(db.password), 0o644); err != nil { // the folder is private
		return db, err
	}
	if os.Geteuid() == 0 { // PostgreSQL will not run as root
		const nobody = 65534
		b.user = &syscall.Credential{Uid: nobody, Gid: nobody}
		if err := os.Chown(b.dir, nobody, nobody); err != nil {
			return db, err
		}
	}
	create := b.command(ctx, initdb, "-D", "data", "-U", "admin", "--auth=md5", "--pwfile", passwordFile, "--no-sync", "--no-locale")
	if said, err := create.CombinedOutput(); err != nil {
		return db, fmt.Errorf("initdb: %w\n%s", err, said)
	}
	ready := func(ctx context.Context, _ int) error { return db.once(ctx, "admin", "SELECT 1") }
	return db, b.serve(ctx, ready, filepath.Join(filepath.Dir(initdb), "postgres"), "-D", "data", "-h", "127.0.0.1", "-p", fmt.Sprint(b.port),
		"--unix_socket_directories=", "--max_connections=600", "--fsync=off")
}

func (db database) connect(ctx context.Context, role string) (*pgconn.PgConn, error) {
	return pgconn.Connect(ctx, fmt.Sprintf("postgres://%s:%s@%s/postgres?sslmode=disable", role, db.password, db.address))
}

// once runs a query on a connection of its own.
func (db database) once(ctx context.Context, role, query string) error {
	conn, err := db.connect(ctx, role)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.Exec(ctx, query).Close()
}
