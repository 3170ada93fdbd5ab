// govmomi's vCenter simulator on loopback, with tasks that can be slow or stuck and events that can
// be lost. It prints its address, and accepts the login user / pass.
//
// Settings are in query-string syntax:
//
//	<Method>_Task=<duration|stuck>   the task stays "running" that long, then the real method runs
//	<name>=<duration|stuck>          the same for the clone of that name
//	ShutdownGuest=stuck              the call succeeds, but the guest never stops
//	customize=<stuck|silent|fail>    what follows the power-on of a customized VM, in place of success
//	noise=<n>                        n other events follow the result at once
//	page=<coalesce|misorder|mute>    how latestPage updates are distorted
//
// GET /history lists each call that has arrived and each event that has been posted.
package main

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/vmware/govmomi/simulator"
	_ "github.com/vmware/govmomi/vapi/simulator"
	"github.com/vmware/govmomi/vim25/types"
)

type ref = types.ManagedObjectReference

type entry struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
}

var (
	settings url.Values
	inner    http.Handler

	// This version of the simulator guards neither its collectors nor its folders from parallel calls.
	serial sync.Mutex

	history struct {
		sync.Mutex
		entries []entry
	}
)

func main() {
	// The simulator's own certificate has a 1024-bit key, which rustls refuses.
	pemFile := flag.String("pem", "", "the server's certificate and key")
	set := flag.String("set", "", "the settings")
	flag.Parse()
	var err error
	settings, err = url.ParseQuery(*set)
	check(err)

	model := simulator.VPX()
	model.Portgroup = 0 // This version cannot look up distributed port groups.
	check(model.Create())
	certificate, err := tls.LoadX509KeyPair(*pemFile, *pemFile)
	check(err)
	model.Service.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	model.Service.Listen = &url.URL{Host: "127.0.0.1:0"}
	model.Service.RegisterEndpoints = true
	server := model.Service.NewServer()
	inner = server.Config.Handler
	server.Config.Handler = http.HandlerFunc(serve)

	fmt.Println(server.URL.Host)
	log.SetOutput(io.Discard)
	select {}
}

func serve(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/history" {
		history.Lock()
		defer history.Unlock()
		json.NewEncoder(w).Encode(history.entries)
		return
	}
	if r.URL.Path != "/sdk" || r.Method != http.MethodPost {
		inner.ServeHTTP(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body)
	method, err := simulator.UnmarshalBody(types.TypeFunc(), body)
	if err != nil {
		method = &simulator.Method{Name: "Fetch"} // The simulator decodes that one itself.
	}
	record(method.Name)

	switch delay := delayOf(method); {
	case delay != "" && strings.HasSuffix(method.Name, "_Task"):
		reply(w, method.Name, `<returnval type="Task">`+slowTask(r, method, body, delay)+`</returnval>`)
	case delay == "stuck", method.Name == "CancelTask" && cancelTask(method.This):
		reply(w, method.Name, "")
	default:
		answer := execute(r, method, body)
		text := distort(r, answer.Body.String())
		for name, values := range answer.Header() {
			w.Header()[name] = values
		}
		w.Header().Set("Content-Type", "text/xml; charset=utf-8")
		w.WriteHeader(answer.Code)
		io.WriteString(w, text)
	}
}

// execute runs a call on the simulator proper, and adds the guest's side of a customization.
func execute(r *http.Request, method *simulator.Method, body []byte) (answer *httptest.ResponseRecorder) {
	if !mayBlock(method) {
		serial.Lock()
		defer serial.Unlock()
	}
	if method.Name == "Fetch" {
		defer func() { // It panics on a property that is not set.
			if recover() != nil {
				answer = httptest.NewRecorder()
				reply(answer, "Fetch", "")
			}
		}()
	}
	request := httptest.NewRequest(http.MethodPost, "/sdk", bytes.NewReader(body))
	request.Header = r.Header
	answer = httptest.NewRecorder()
	inner.ServeHTTP(answer, request)
	followUp(method)
	return answer
}

// mayBlock is false for a collector's first wait, which reads every filter and returns at once.
func mayBlock(method *simulator.Method) bool {
	switch wait := method.Body.(type) {
	case *types.WaitForUpdatesEx:
		return wait.Version != ""
	case *types.WaitForUpdates:
		return wait.Version != ""
	}
	return false
}

func reply(w http.ResponseWriter, method, content string) {
	w.Header().Set("Content-Type", "text/xml; charset=utf-8")
	fmt.Fprintf(w, `<?xml version="1.0" encoding="UTF-8"?>`+
		`<soapenv:Envelope xmlns:soapenv="http://schemas.xmlsoap.org/soap/envelope/"><soapenv:Body>`+
		`<%sResponse xmlns="urn:vim25">%s</%[1]sResponse></soapenv:Body></soapenv:Envelope>`, method, content)
}

func record(name string) {
	history.Lock()
	defer history.Unlock()
	history.entries = append(history.entries, entry{name, float64(time.Now().UnixMicro()) / 1e6})
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
