package main

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
)

var (
	customized sync.Map // The VMs between CustomizeVM_Task and their power-on.
	objectSets = regexp.MustCompile(`(?s)<objectSet>.*</objectSet>`)
	oneEvent   = regexp.MustCompile(`(?s)<Event .*?</Event>`)
	result     = regexp.MustCompile(`CustomizationSucceeded|CustomizationUnknownFailure`)
)

func followUp(method *simulator.Method) {
	switch method.Name {
	case "CustomizeVM_Task":
		customized.Store(method.This, true)
	case "PowerOnVM_Task":
		if _, ok := customized.LoadAndDelete(method.This); ok {
			go customize(method.This)
		}
	}
}

// customize plays the guest, which this version of the simulator does not.
func customize(vm ref) {
	how := settings.Get("customize")
	if how == "silent" {
		return
	}
	post(vm, &types.CustomizationStartedEvent{}, "customization started")
	if how == "stuck" {
		return
	}
	time.Sleep(2 * time.Second)
	record("result")
	if how == "fail" {
		post(vm, &types.CustomizationUnknownFailure{}, "the guest reports a failure")
	} else {
		post(vm, &types.CustomizationSucceeded{}, "customization succeeded")
	}
	noise, _ := strconv.Atoi(settings.Get("noise"))
	for i := 0; i < noise; i++ {
		post(vm, &types.GeneralVmInfoEvent{}, "noise")
	}
}

func post(vm ref, event types.BaseEvent, text string) {
	event.GetEvent().Vm = &types.VmEventArgument{Vm: vm}
	event.GetEvent().FullFormattedMessage = text
	manager := simulator.Map.EventManager()
	ctx := &simulator.Context{Session: &simulator.Session{}, Map: simulator.Map}
	simulator.Map.WithLock(manager, func() { manager.PostEvent(ctx, &types.PostEvent{EventToPost: event}) })
}

// distort rewrites a latestPage update. The simulator sends every intermediate page, newest event
// first. "coalesce" keeps only the last page, and leaves the result off it as the noise would if it
// all came in time. "misorder" lists the result second. "mute" never sends the page with the result.
func distort(r *http.Request, body string) string {
	mode := settings.Get("page")
	if mode == "" || !strings.Contains(body, "<name>latestPage</name>") {
		return body
	}
	if mode == "mute" && result.MatchString(body) {
		<-r.Context().Done()
	}
	return objectSets.ReplaceAllStringFunc(body, func(all string) string {
		page := all[strings.LastIndex(all, "<objectSet>"):]
		events := oneEvent.FindAllString(page, -1)
		for i, event := range events {
			switch {
			case !result.MatchString(event):
			case mode == "coalesce":
				return strings.Replace(page, event, "", 1)
			case mode == "misorder" && i == 0 && len(events) > 1:
				return strings.Replace(page, event+events[1], events[1]+event, 1)
			}
		}
		return page
	})
}
