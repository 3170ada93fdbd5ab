// A govmomi client that makes the Terraform provider's calls, and waits as it does.
//
// It connects to GOVC_URL, trusts GOVC_TLS_CA_CERTS, and retries as govc does. It exits with 1 on an
// error, which it prints, and with 2 on a panic.
package main

import (
	"context"
	"flag"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/vmware/govmomi/find"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/session"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

var (
	timeout = flag.Duration("timeout", 90*time.Second, "the client's own limit")
	shared  = flag.Bool("shared", false, "wait for tasks on the default collector, as the provider does from 2.7")
	address = flag.String("url", os.Getenv("GOVC_URL"), "the endpoint")
	id      = flag.String("id", "", "the operationID to send")
)

// login is one session, and the VM that its scenarios act on or clone.
type login struct {
	*vim25.Client
	vm     *object.VirtualMachine
	folder *object.Folder
}

var scenarios = map[string]func(*login, context.Context) error{
	"power-off":   (*login).powerOff,
	"clone":       (*login).cloneOne,
	"ten-clones":  (*login).cloneTen,
	"reconfigure": (*login).reconfigure,
	"customize":   (*login).customize,
	"shutdown":    (*login).shutDown,
	"address":     (*login).address,
	"import":      (*login).importVM,
	"watch":       (*login).watch,
}

func main() {
	flag.Parse()
	ctx, cancel := context.WithTimeout(context.Background(), *timeout)
	defer cancel()
	if *id != "" {
		ctx = context.WithValue(ctx, types.ID{}, *id)
	}
	l, err := logIn(ctx)
	if err == nil {
		err = scenarios[flag.Arg(0)](l, ctx)
	}
	if err != nil {
		fmt.Println("error:", err)
		os.Exit(1)
	}
}

func logIn(ctx context.Context) (*login, error) {
	endpoint, err := url.Parse(*address)
	if err != nil {
		return nil, err
	}
	transport := soap.NewClient(endpoint, false)
	if err := transport.SetRootCAs(os.Getenv("GOVC_TLS_CA_CERTS")); err != nil {
		return nil, err
	}
	client, err := vim25.NewClient(ctx, transport)
	if err != nil {
		return nil, err
	}
	client.RoundTripper = vim25.Retry(client.RoundTripper, vim25.TemporaryNetworkError(3))
	if err := session.NewManager(client).Login(ctx, url.UserPassword("user", "pass")); err != nil {
		return nil, err
	}
	l, finder := &login{Client: client}, find.NewFinder(client)
	if l.vm, err = finder.VirtualMachine(ctx, "/DC0/vm/DC0_H0_VM0"); err != nil {
		return nil, err
	}
	l.folder, err = finder.Folder(ctx, "/DC0/vm")
	return l, err
}
