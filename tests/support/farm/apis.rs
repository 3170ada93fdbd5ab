//! What each request means, and the text of its reply.

use super::{SECRET, envelope};

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    StartVm,
    PollTask,
    CreateDeployment,
    GetDeployment,
    WatchDeployment,
    PowerOn,
    CreateCollector,
    CreateFilter,
    FirstWait,
    Wait,
    Retrieve,
    Other,
}

impl Call {
    pub fn of(request: &str) -> Self {
        let marks = [
            ("/status/start", Self::StartVm),
            ("/tasks/UPID", Self::PollTask),
            ("POST /apis/", Self::CreateDeployment),
            ("watch=true", Self::WatchDeployment),
            ("GET /apis/", Self::GetDeployment),
            ("<PowerOnVM_Task", Self::PowerOn),
            ("<CreatePropertyCollector", Self::CreateCollector),
            ("<CreateFilter", Self::CreateFilter),
            ("<version></version>", Self::FirstWait),
            ("<WaitForUpdates", Self::Wait),
            ("<RetrieveProperties", Self::Retrieve),
        ];
        marks.iter().find(|(mark, _)| request.contains(mark)).map_or(Self::Other, |(_, call)| *call)
    }

    pub fn is_mutation(self) -> bool {
        matches!(self, Self::StartVm | Self::CreateDeployment | Self::PowerOn)
    }

    /// A whole reply.
    pub fn reply(self, id: u32, done: bool) -> String {
        let status = if self == Self::CreateDeployment { "201 Created" } else { "200 OK" };
        let body = self.body(id, done);
        let media = if body.starts_with('<') { "text/xml" } else { "application/json" };
        let length = body.len();
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: {media}\r\nContent-Length: {length}\r\n\r\n{body}"
        )
    }

    fn body(self, id: u32, done: bool) -> String {
        let soap = |inner: String| envelope("", &format!("<R xmlns=\"urn:vim25\">{inner}</R>"));
        let made = |kind, name| soap(format!(r#"<returnval type="{kind}">{name}</returnval>"#));
        let task = format!(r#"<obj type="Task">task-job-{id}</obj>"#);
        let state = if done { "success" } else { "running" };
        let info =
            format!(r#"<name>info</name><val xsi:type="TaskInfo"><state>{state}</state></val>"#);
        match self {
            Self::StartVm => format!(r#"{{"data":"{}"}}"#, upid(id)),
            Self::PollTask if done => r#"{"data":{"status":"stopped","exitstatus":"OK"}}"#.into(),
            Self::PollTask => r#"{"data":{"status":"running"}}"#.into(),
            Self::CreateDeployment => deployment(id, false),
            Self::GetDeployment | Self::WatchDeployment => deployment(id, done),
            Self::PowerOn => made("Task", format!("task-job-{id}")),
            Self::CreateCollector => made("PropertyCollector", collector(id)),
            Self::CreateFilter => made("PropertyFilter", collector(id) + "-filter"),
            Self::FirstWait | Self::Wait => soap(format!(
                "<returnval><version>1</version><filterSet>\
                 <filter type=\"PropertyFilter\">{}-filter</filter><objectSet><kind>modify</kind>\
                 {task}<changeSet>{info}</changeSet></objectSet></filterSet></returnval>",
                collector(id),
            )),
            Self::Retrieve => {
                soap(format!("<returnval>{task}<propSet>{info}</propSet></returnval>"))
            }
            Self::Other => soap(String::new()),
        }
    }
}

/// The number of the job that a request is about.
pub fn job_of(request: &str) -> Option<u32> {
    ["/qemu/", ":qmstart:", "job-"].iter().find_map(|mark| {
        let rest = request.split_once(mark)?.1;
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    })
}

pub fn upid(id: u32) -> String {
    format!("UPID:pve1:{id:08X}:05F5E100:68000000:qmstart:{id}:ci@pve!ci:")
}

/// As on vCenter, it has the session's cookie in it.
pub fn collector(id: u32) -> String {
    format!("session[{SECRET}]job-{id}")
}

pub fn deployment(id: u32, done: bool) -> String {
    let ready = u8::from(done);
    format!(
        r#"{{"apiVersion":"apps/v1","kind":"Deployment","metadata":{{"name":"job-{id}","namespace":"ci","uid":"u{id}","generation":1,"resourceVersion":"1{ready}"}},"spec":{{"replicas":1}},"status":{{"observedGeneration":1,"replicas":1,"updatedReplicas":1,"readyReplicas":{ready},"availableReplicas":{ready}}}}}"#
    )
}
