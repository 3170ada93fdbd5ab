package main

import (
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
)

var (
	cancels      sync.Map // For each running task, a channel to close.
	returnedTask = regexp.MustCompile(`<returnval type="Task">([^<]+)<`)
)

func delayOf(method *simulator.Method) string {
	if clone, ok := method.Body.(*types.CloneVM_Task); ok && settings.Has(clone.Name) {
		return settings.Get(clone.Name)
	}
	return settings.Get(method.Name)
}

// slowTask returns the id of a running task, and runs the real method when the delay is over. The
// simulator's own tasks finish before their call returns.
func slowTask(r *http.Request, method *simulator.Method, body []byte, delay string) string {
	serial.Lock()
	defer serial.Unlock()
	task := simulator.CreateTask(method.This, strings.TrimSuffix(method.Name, "_Task")+"Task", nil)
	simulator.Map.Update(task, []types.PropertyChange{
		{Name: "info.startTime", Val: time.Now()},
		{Name: "info.cancelable", Val: true},
		{Name: "info.state", Val: types.TaskInfoStateRunning},
	})
	cancel := make(chan struct{})
	cancels.Store(task.Self, cancel)
	var over <-chan time.Time
	if duration, err := time.ParseDuration(delay); err == nil {
		over = time.After(duration)
	}
	go func() {
		select {
		case <-cancel:
			finish(task, nil, &types.LocalizedMethodFault{Fault: &types.RequestCanceled{}, LocalizedMessage: "cancelled"})
		case <-over:
			cancels.Delete(task.Self)
			id := returnedTask.FindStringSubmatch(execute(r, method, body).Body.String())
			if id == nil {
				finish(task, nil, &types.LocalizedMethodFault{Fault: &types.SystemError{}, LocalizedMessage: "failed"})
				return
			}
			info := simulator.Map.Get(ref{Type: "Task", Value: id[1]}).(*simulator.Task).Info
			finish(task, info.Result, info.Error)
		}
	}()
	return task.Self.Value
}

func cancelTask(task ref) bool {
	cancel, running := cancels.LoadAndDelete(task)
	if running {
		close(cancel.(chan struct{}))
	}
	return running
}

func finish(task *simulator.Task, result any, fault *types.LocalizedMethodFault) {
	changes := []types.PropertyChange{{Name: "info.completeTime", Val: time.Now()}, {Name: "info.result", Val: result}}
	state := types.TaskInfoStateSuccess
	if fault != nil {
		state = types.TaskInfoStateError
		changes = append(changes, types.PropertyChange{Name: "info.error", Val: *fault})
	}
	serial.Lock()
	defer serial.Unlock()
	simulator.Map.WithLock(task, func() {
		simulator.Map.Update(task, append(changes, types.PropertyChange{Name: "info.state", Val: state}))
	})
}
